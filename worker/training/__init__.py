"""The stages of a training job: feature extraction, fitting and validation."""
