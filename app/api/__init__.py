"""The HTTP API, with one module of thin routes for each resource."""
