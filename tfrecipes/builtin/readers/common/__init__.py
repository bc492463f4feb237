"""What readers share: finding images, numbering classes and checking boxes."""
