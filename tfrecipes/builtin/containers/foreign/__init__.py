"""Reads other people's datasets whose rows are no Examples, such as tars and Parquet files.

`hub.py` chooses the files and their splits. `nested.py` flattens a row into features, and
`rows.py`, `boxes.py` and `layout.py` find what those mean. `input.py` joins these for a plugin.
"""
