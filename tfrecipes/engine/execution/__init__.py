"""Runs tasks on workers, and finds which rank of a job this process is."""
