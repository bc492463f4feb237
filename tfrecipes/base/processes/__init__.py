"""Worker processes, and how many of them this machine can feed."""
