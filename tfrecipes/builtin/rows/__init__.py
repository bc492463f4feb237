"""Turns rows of named values into samples, wherever the rows come from.

`values.py` makes features and images of Python values. Of the cells of a table, `cells.py` makes
features, and `text.py` labels. `labels.py` has the rules for labels that both follow. `samples.py`
then settles what all rows share: class numbers and feature kinds.

A row's label is one class, several classes, or a regression target. The last two travel among its
features, and `Sample.label_keys` names them. A caption is the feature `caption`.
"""
