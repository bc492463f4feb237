"""What each kind of plugin must provide and may provide, one module a kind."""
