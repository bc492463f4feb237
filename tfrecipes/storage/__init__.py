"""Files on local disks and behind fsspec URLs. Knows nothing of records or images."""
