"""Person detectors, which share the interface in `base`."""
