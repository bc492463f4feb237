"""Reads any folder layout that a recipe describes with templates.

`template.py` matches one path or line, and `matching.py` all the files of an input. `tables.py`
reads the rows that `joining.py` joins to the images, and `items.py` makes items of the result.
"""
