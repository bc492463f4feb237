"""Semantic segmentation: a mask of classes for each image."""
