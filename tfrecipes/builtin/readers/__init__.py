"""The built-in readers. Each lists the samples of one kind of input, and reads one on request."""
