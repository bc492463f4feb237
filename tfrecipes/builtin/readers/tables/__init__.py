"""The `csv` and `box_table` readers, of images that a table lists."""
