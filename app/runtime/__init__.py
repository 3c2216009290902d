"""Process-level infrastructure that the gateway and the worker share."""
