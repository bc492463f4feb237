# Shrink the images of any TFRecords to a shorter side of at most 256, keeping layout and format.
defaults:
  - override /reader: tfrecord
transforms: [resize]
resize: {size: 256, upscale: false}
