"""Exporters: records back to the files that other tools read."""
