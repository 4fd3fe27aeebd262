"""How alike a model's colours and an image's are, whatever the light, the exposure and the white balance."""

import cv2
import numpy as np
from scipy.spatial import KDTree

from bopkit.geometry.arrays import Array, Bools, Floats, Ints
from bopkit.geometry.masks import Window, tight_window
from bopkit.geometry.render import DepthPatch

_DARK = 16.0  # is added before the logarithm, so that the noise of dark pixels stays small
# From log RGB to brightness and two opponent colours. Shadows and highlights make brightness the least reliable.
_OPPONENTS = np.array([[0.2, 0.2, 0.2], [1.0, -1.0, 0.0], [0.5, 0.5, -1.0]], np.float32).T
_NOISE = 0.08  # the contrast under which a surface is plain
_CAST = 0.8  # by how much a camera may tint a whole object
_LEAST_PIXELS = 30
_FOREIGN = 0.45  # how far a hue is from all of the model's, if it is another object's


def log_colours(rgb: Array) -> Array:
    """Turn (..., 3) colours into ones to which a change of light adds a constant."""
    opponents: Array = np.log(rgb.astype(np.float32) + _DARK) @ _OPPONENTS
    return opponents


def is_painted_evenly(rgb: Array) -> bool:
    """Tell whether (N, 3) colours are all one, as a CAD program gives them. That says nothing of the real object."""
    return bool(rgb.std(axis=0).max() < 2)


def foreign_pixels(model_colours: Array, image_colours: Array, is_at_click: Bools) -> Bools:
    """Mark hues that the model has nowhere. None are marked unless its colours are those that are at the click."""
    hues = model_colours[:1000, 1:]
    palette = np.unique(np.concatenate([hues * saturation for saturation in (0, 0.3, 0.6, 1, 1.5)]).round(1), axis=0)
    is_foreign: Bools = np.isinf(KDTree(palette).query(image_colours[..., 1:], distance_upper_bound=_FOREIGN)[0])
    return is_foreign if is_foreign[is_at_click].mean() < 0.1 else np.zeros_like(is_foreign)


def outline_contrast(patch: DepthPatch, rgb: Array) -> float:
    """Measure how much an image changes across the outline of a rendering. It needs no colours of the model."""
    if patch.window.is_empty:
        return 0.0
    blur_px = max(0.8, max(patch.window.shape) / 100)
    window = Window(*np.add(patch.window, np.ceil(3 * blur_px).astype(int) * np.array([-1, -1, 1, 1])))
    window = window.intersection(Window(0, 0, rgb.shape[1], rgb.shape[0]))
    both = cv2.GaussianBlur(np.dstack([rgb[window.slices], np.sign(patch.within(window))]), (0, 0), blur_px)
    slopes = np.stack([cv2.Sobel(both, -1, 1, 0), cv2.Sobel(both, -1, 0, 1)], axis=2)
    slopes = slopes[slopes[..., 3].any(axis=2)]
    across = np.linalg.norm(np.einsum("nkc,nk->nc", slopes[..., :3], slopes[..., 3]), axis=1)
    return float(across.sum() / max(np.linalg.norm(slopes[..., 3], axis=1).sum(), 1))


def likeness(model_colours: Array, samples: Ints, image_colours: Array, normals: Floats) -> float:
    """Compare `log_colours` at the (H, W) pixels that show a sample. It is 1 if they match, and 0 if unrelated."""
    window = tight_window(samples >= 0).slices
    is_shown = samples[window] >= 0
    if is_shown.sum() < _LEAST_PIXELS:
        return 0.0
    both = np.concatenate([model_colours[samples[window]], image_colours[window]], axis=2) * is_shown[..., None]
    # The blur forgives a pose that is a little off, and a colour camera that is not quite where the depth is.
    sums, shares = (cv2.GaussianBlur(part, (0, 0), 1.0)[is_shown] for part in (both, is_shown.astype(np.float32)))
    both = sums / shares[:, None]
    means = both.mean(axis=0)
    both -= means
    # Shading, in the image or baked into a scan, is nearly linear in the normal. Most of that part is set aside.
    slopes = normals[window][is_shown] - normals[window][is_shown].mean(axis=0)
    shading = np.linalg.solve(slopes.T @ slopes + 0.01 * len(slopes) * np.eye(3), slopes.T @ both[:, ::3])
    both[:, ::3] -= 0.8 * slopes @ shading
    ours, theirs = both[:, :3], both[:, 3:]
    our_variance, their_variance = (np.square(part).sum(axis=1).mean() + _NOISE**2 for part in (ours, theirs))
    correlation = ((ours * theirs).sum(axis=1).mean() + _NOISE**2 / 2) / np.sqrt(our_variance * their_variance)
    tint = np.square(means[1:3] - means[4:]).sum() / _CAST**2
    return float(max(correlation, 0) ** 2 * np.exp(-tint))
