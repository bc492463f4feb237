# The root config. The comment above each key is its entry in docs/reference/settings.md.
defaults:
  # Lists and reads the input. `auto` detects the layout.
  - reader: auto
  # Maps features to samples and back.
  - schema: auto
  # Writes the records, when that is not the schema that reads them.
  - output_schema: null
  # Decodes and encodes. What it cannot decode correctly falls back to Pillow, and is counted.
  - codec: opencv
  # The kind of file that is written, whatever the input's is.
  - container: tfrecord
  # Scores encoded images, for sweeps and min_score.
  - metric: ssim
  # Where the work runs.
  - executor: local
  - _self_

# File, folder, glob, range such as train-{000..146}.tar, list of them, or fsspec URL. Unset: a small generated demo set.
input: null
# Globs of files and folders below the input to hide from the reader, as in a .gitignore file.
ignore: []
# Folder or URL, always taken literally. Unset: tfrecipes-out/RECIPE.
output: null
# Names, in order. Unless it is given, a setting such as resize.size=256 adds its transform.
transforms: []

# keep, jpeg, png, webp, avif or raw.
format: keep
# 1 to 100. Setting it re-encodes lossy formats. Unset: 95, for images that must be re-encoded.
quality: null
# JPEG and AVIF subsampling: 420 or 444.
chroma: "420"
# 0 to 9. Setting it re-encodes PNGs. Unset: 1, which is fast.
png_level: null
# JPEG quantisation tables: standard, or vision, which spends the bytes on what models see.
jpeg_tables: standard
# Fit each JPEG's Huffman tables to it: the same pixels in fewer bytes, written more slowly.
jpeg_optimize: false
# What transparency is laid on when it cannot be kept: white, black, grey or '#rrggbb'.
background: white
# [black,white] of pixels that are not 8-bit. Unset: floats run from 0 to 1, or else to 255.
value_range: null

# Of the output: none, gzip or zlib. The input's is detected.
compression: none
# Exact number of shards in each split, or by split: {train:1024,validation:128}.
shards: null
# Approximate size of a shard. 128MB when new shards are made and neither is set.
shard_size: null
# Template with {split}, {index}, {shards} and {records}. Unset: SPLIT-00000-of-00008.
shard_name: null
# A global shuffle. Unset: the train split of data made from files is shuffled.
shuffle: null
# Decides the shuffle, the splits, random transforms and the sample of a dry run.
seed: 0
# Shares, stratified by label: {train:0.9,validation:0.1}. Unset: from file and folder names.
splits: null
# A feature or table column, such as patient. Samples that share it stay in one split.
group: null
# The same, by a regular expression on each sample's name. Its first group counts.
group_pattern: null
# Number the classes of several inputs together, by name. The first keeps its numbers.
join_classes: false
# At most this many of the input's samples in all.
limit: null

# How images that keep their bytes are checked: decode, header, or none to copy records unread.
check: decode
# fail, or skip to list bad samples in rejects.jsonl and go on.
on_error: fail
# Convert again, and replace the splits that are there once all of the new ones are written.
overwrite: false
# Bring the output up to date with its input. Samples keep their splits, and classes their numbers.
update: false
# The same into a new folder: an earlier output, from which unchanged records are copied.
previous: null

# Worker processes. `auto` follows CPU affinity and cgroup limits, shared between a host's ranks.
workers: auto
# `auto` takes the rank from mpirun, srun or torchrun. Also slurm_array and none.
launcher: auto
# This process's share, from 0, where no launcher says so.
rank: null
# The number of ranks.
world_size: null

# Convert a sample in memory and project size and time. No shards are written.
dry_run: false
# Choose the highest quality that fits a size such as 20GB.
budget: null
# Choose the lowest quality whose mean score by `metric` reaches this.
min_score: null
# Samples for dry_run, budget, min_score and a sweep's metric. PSNR and SSIM columns use up to 128.
sample: 600

# Largest image to read, checked before decoding. The default admits 200-megapixel photos.
max_pixels: 268435456
# Largest record, or image file, to read or write. A stated size is checked before reading.
max_record_size: 1GiB
# Most that compressed data may expand, beyond its first 256 MiB.
max_expansion: 200
