"""The required and optional members of each kind of plugin."""
