"""Says what a dataset holds."""
