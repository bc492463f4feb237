# Join datasets, from files or records, with their classes matched by name. No image is re-encoded.
join_classes: true
shard_size: 128MB
shuffle: true
check: header
