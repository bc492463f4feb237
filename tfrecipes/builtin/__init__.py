"""The built-in plugins, one folder a kind."""
