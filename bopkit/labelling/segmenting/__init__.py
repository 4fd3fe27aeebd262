"""`bopkit segment`, which makes visible masks with SAM 2.1."""

DEFAULT_MODEL = "facebook/sam2.1-hiera-tiny"
