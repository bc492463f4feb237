"""Opens, samples and reads datasets that already exist, in any container."""
