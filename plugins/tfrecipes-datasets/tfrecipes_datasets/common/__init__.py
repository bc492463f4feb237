"""What tars and Parquet share: named fields, boxes in pixels, and the dataset card."""
