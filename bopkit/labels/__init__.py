"""What can be derived from poses and models: masks, visibility, COCO files and targets."""
