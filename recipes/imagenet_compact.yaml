# As imagenet_resize in about three quarters of the bytes, with JPEG tables made for models.
defaults:
  - imagenet_resize
quality: 75
chroma: "444"
jpeg_tables: vision
jpeg_optimize: true
