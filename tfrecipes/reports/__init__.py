"""What people read: summaries, code snippets, contact sheets and the sweep page."""
