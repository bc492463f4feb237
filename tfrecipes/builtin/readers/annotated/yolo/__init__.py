"""YOLO: a text file of rows for each image."""
