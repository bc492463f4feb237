"""What the readers of annotated images have in common."""
