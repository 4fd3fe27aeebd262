"""BOP's 2D detection and segmentation, which are scored as COCO's are."""
