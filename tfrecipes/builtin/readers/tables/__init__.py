"""Images that a table lists."""
