"""What pose networks train on: crops, their targets, and augmentation."""
