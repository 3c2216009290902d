"""Training benchmarks that need a GPU."""
