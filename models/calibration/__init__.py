"""Match thresholds and probabilities, estimated from a gallery's own scores."""
