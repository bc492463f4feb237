# Turn raw pixels into JPEG under the same keys. With format=png, 8-bit pixels lose nothing.
defaults:
  - override /reader: tfrecord
reader: {demo: raw_records}
format: jpeg
