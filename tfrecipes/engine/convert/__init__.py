"""Takes one sample from its reader to its record."""
