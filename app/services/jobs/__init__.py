"""Submits, reads, cancels and resumes jobs. The `worker` package runs them."""
