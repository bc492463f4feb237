"""Schemas: which features of a record are its images and their annotations."""
