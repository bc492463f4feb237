"""Reports what a dataset holds, what is wrong with it, and code that reads it."""
