"""The result of holding a dataset's poses against its images, which a report ends with and a card repeats."""

from dataclasses import dataclass

from bopkit.errors import counted

EVIDENCE = {"depth": "the depth", "masks": "the supplied masks", "edges": "the images' edges"}


@dataclass(frozen=True, slots=True)
class PoseCheck:
    """How far the poses were held against the images. `str` gives it as a sentence.

    Attributes:
        images: The number of images that were looked at.
        all_images: The number of those with ground truth.
        instances: The number of poses that were rendered.
        judged: How many of them independent evidence has borne out or contradicted.
        misfits: How many it has contradicted.
        evidence: The kinds of that evidence, among "depth", "masks" and "edges".
        has_exact_masks: Whether there are masks that equal the renders, and so may have been made from the poses.
    """

    images: int
    all_images: int
    instances: int
    judged: int
    misfits: int
    evidence: tuple[str, ...]
    has_exact_masks: bool

    def __str__(self) -> str:
        if not self.all_images:
            return "There are no poses to check."
        if self.images < self.all_images:
            where = f"a sample of {self.images:,} of {self.all_images:,} images"
        else:
            where = f"all {self.images:,} images" if self.images > 1 else "the one image"
        if not self.judged:
            exact = "; the masks equal the renders, and may have been made from them" * self.has_exact_masks
            return f"There is no independent evidence for the poses in {where}{exact}."
        kinds = (" or " if self.misfits else " and ").join(EVIDENCE[kind] for kind in self.evidence) or "the images"
        poses, untold = counted(self.judged, "pose"), self.instances - self.judged
        if self.misfits:
            fit = f"{self.misfits:,} of {poses} {'does' if self.misfits == 1 else 'do'} not fit"
        else:
            fit = f"{poses} {'fits' if self.judged == 1 else 'fit'}"
        rest = f"; there is no independent evidence for {untold:,} more" if untold else ""
        return f"In {where}, {fit} {kinds}{rest}."
