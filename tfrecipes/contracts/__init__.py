"""What each kind of plugin must provide, and what it may provide."""
