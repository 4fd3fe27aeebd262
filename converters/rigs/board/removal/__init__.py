"""`convert --remove-board`, which paints a ChArUco board out of the colour images of any capture."""
