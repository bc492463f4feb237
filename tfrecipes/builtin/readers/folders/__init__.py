"""Images whose folders give their class."""
