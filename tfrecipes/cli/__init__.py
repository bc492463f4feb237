"""The command line. `main` chooses the command."""
