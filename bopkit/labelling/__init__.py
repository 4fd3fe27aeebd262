"""`label`: placing objects in the sequences of a raw capture."""
