"""From recipes, arguments and installed plugins to a job."""
