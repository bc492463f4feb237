"""Rows from Python as a job's input: read once into a spool, which a reader then serves."""
