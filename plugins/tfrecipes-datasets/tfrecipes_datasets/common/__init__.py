"""Code shared by WebDataset and Parquet: fields, their values, and the dataset card."""
