"""What a job reads, and the account of what it does not."""
