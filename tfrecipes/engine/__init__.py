"""Runs a job: fits, plans, converts and publishes it. Knows no plugin by name, and no Hydra."""
