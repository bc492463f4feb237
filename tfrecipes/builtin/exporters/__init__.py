"""The built-in exporters, which write records back to the files that other tools read."""
