"""A stored record: its features, their names and their roles."""
