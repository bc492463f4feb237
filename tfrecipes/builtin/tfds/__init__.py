"""The metadata of TensorFlow Datasets, which containers write and schemas read."""
