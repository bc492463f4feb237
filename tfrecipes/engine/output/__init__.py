"""The output folder: what is finished, and how it is replaced safely."""
