# Turn raw pixels into JPEG under the same keys. With format=png nothing is lost.
defaults:
  - override /reader: tfrecord
reader: {demo: raw_records}
format: jpeg
