"""Holding poses against masks, gt_info and depth, and naming the mistake that explains a misfit."""
