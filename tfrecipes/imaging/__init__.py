"""Image headers, pixels and resampling. Knows nothing of records."""
