"""Turns rows of named values into samples, wherever the rows come from.

`values.py` makes features and images of Python values, and `text.py` features and labels of the
cells of a table. `samples.py` then settles what all rows share: class numbers and feature kinds.
"""
