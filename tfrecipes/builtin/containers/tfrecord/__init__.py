"""The TFRecord format: frames, checksums, damage and indexes. Knows no images."""
