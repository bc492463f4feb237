"""What differs between two datasets, sample by sample."""
