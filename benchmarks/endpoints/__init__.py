"""Times every endpoint and command, at several gallery sizes."""
