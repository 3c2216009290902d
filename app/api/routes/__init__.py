"""One router for each resource of the HTTP API."""
