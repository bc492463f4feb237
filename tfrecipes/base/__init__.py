"""What every layer uses: errors, notes, text, the run's limits and worker processes."""
