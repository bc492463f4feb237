"""Runs a job: plan, convert, commit, resume. Knows no plugin by name, and no Hydra."""
