"""Reads other people's datasets whose rows are no Examples, such as tars and Parquet files.

`hub.py` chooses the files and their splits. `nested.py` flattens a row into features, `layout.py`
and `boxes.py` find what those mean, and `input.py` joins these for a container or a reader.
"""
