"""The output folder: what it holds, what may be reused, and how it changes safely."""
