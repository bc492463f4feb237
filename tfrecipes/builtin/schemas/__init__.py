"""The built-in schemas, which find the images and annotations among a record's features.

`inference/` works out a `Layout` from the settings and some sampled records. `reading.py` applies
it to make a `Sample` of a record, and `writing.py` makes a record of a sample. `named.py` has the
plugins, which join those three steps. `diagnosis.py` says why a record has no image.
"""
