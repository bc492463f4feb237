"""COCO and LVIS: one JSON file for many images."""
