"""The TFRecord format: frames, checksums, Example messages and indexes. Knows no images."""
