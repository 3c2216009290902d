"""One module per job kind. Each `run_*_job` function takes an `Attempt` and returns a result."""
