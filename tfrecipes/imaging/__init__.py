"""Image formats, pixels and resampling. This package knows nothing of records."""
