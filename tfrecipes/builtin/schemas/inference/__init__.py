"""Infers a layout from the settings, the sidecar files, standard keys and sampled records.

It sees records only as dicts of features, whichever container they came from. Start reading at
`layouts.py`, which runs the steps in order: `images.py`, `metadata.py` and `annotations.py`.
"""
