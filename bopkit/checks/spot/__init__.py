"""The check of labels by eye: clicks on named keypoints, held against where the poses put those points."""
