"""A lazy image, and when and by whom it is decoded and encoded."""
