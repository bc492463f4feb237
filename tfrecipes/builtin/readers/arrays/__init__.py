"""Raw pixels that lie one image after another in a file."""
