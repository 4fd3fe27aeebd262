"""SAM 2.1, through transformers. The tensors are prepared here, because its own processor needs torchvision."""

from collections.abc import Iterator, Sequence
from logging import ERROR
from pathlib import Path
from typing import Any, cast

import numpy as np

from bopkit.errors import BopkitError, missing_extra
from bopkit.geometry.arrays import Array, Bools
from bopkit.geometry.masks import Window
from bopkit.labelling.segmenting import DEFAULT_MODEL

_MEAN, _DEVIATION = np.array([0.485, 0.456, 0.406], np.float32), np.array([0.229, 0.224, 0.225], np.float32)
_MODEL_HINT = f"Name a SAM 2.1 model such as {DEFAULT_MODEL} and check the network, or give a folder that holds one."


def public_name(model: str) -> str:
    """Return what to call a model in a dataset, which must not show where a user keeps files."""
    return Path(model).resolve().name if Path(model).is_dir() else model


class Sam:
    """A loaded model, on the GPU if there is one."""

    def __init__(self, model: str) -> None:
        try:
            import torch
            from transformers import Sam2Model, logging
        except ImportError:
            raise missing_extra("segmenting", "segment") from None

        verbosity = logging.get_verbosity()
        logging.set_verbosity(ERROR)  # or it warns that the checkpoint also holds the parts for video
        try:
            network, loaded = cast(Any, Sam2Model.from_pretrained(model, output_loading_info=True))
        except Exception as error:  # of the network, the Hub or a damaged file
            cause = str(error).strip().partition("\n")[0]
            raise BopkitError(f"cannot load the model {model}: {cause}", _MODEL_HINT) from None
        finally:
            logging.set_verbosity(verbosity)
        if loaded["missing_keys"]:  # which would have been filled with random numbers
            raise BopkitError(f"{model} is not a SAM 2 model", _MODEL_HINT)
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        self._network = network.to(self._device)
        # Where the processor has bfloat16 it halves the encoder's time; elsewhere it would be emulated, and slow.
        features: dict[str, object] = getattr(torch.cpu, "get_capabilities", dict)()  # which an older PyTorch lacks
        self._uses_bfloat16 = self._device == "cpu" and any(map(features.get, ("avx512_bf16", "amx_bf16")))
        self._side_px = network.config.prompt_encoder_config.image_size

    def masks(self, rgb: Array, boxes: Sequence[Window]) -> Iterator[Bools]:
        """Yield the (H, W) mask of what is in each box of an (H, W, 3) uint8 image, which is embedded once."""
        import cv2
        import torch

        (height, width), side = rgb.shape[:2], self._side_px
        blending = cv2.INTER_AREA if min(height, width) > side else cv2.INTER_LINEAR
        scaled = (cv2.resize(rgb, (side, side), interpolation=blending) / np.float32(255) - _MEAN) / _DEVIATION
        corners = np.array(boxes, np.float32) * np.array([side / width, side / height] * 2, np.float32)
        pixels = torch.from_numpy(scaled).to(self._device).permute(2, 0, 1)[None]
        with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16, enabled=self._uses_bfloat16):
            embedded = [level.float() for level in self._network.get_image_embeddings(pixels)]
        for box in torch.from_numpy(corners).to(self._device):
            with torch.inference_mode():
                found = self._network(image_embeddings=embedded, input_boxes=box[None, None], multimask_output=False)
            yield cv2.resize(found.pred_masks[0, 0, 0].float().cpu().numpy(), (width, height)) > 0
