"""The fault injection harness. It affects only the processes that it starts, on loopback."""
