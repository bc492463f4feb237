"""Drafts a recipe for `reader=pattern` from the files of a folder, for `tfrecipes init`."""
