"""What the commands do with finished datasets, each beside its report."""
