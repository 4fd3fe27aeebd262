"""What one trainer or tool needs beside a BOP dataset. Each target is a module here, with an `EXPORT`."""

TARGETS = (
    "bop_toolkit",
    "cnos",
    "detections",
    "foundationpose",
    "gdrnpp",
    "gigapose",
    "senseshift6d",
    "yolo",
    "zebrapose",
)
