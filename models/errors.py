"""User-facing exceptions. Their messages state the cause."""


class ModelError(Exception):
    """Weights or a network cannot be fetched, loaded or run."""


class DatasetError(Exception):
    """A directory or a splits file does not have the dataset's expected format."""


class TrainingError(ValueError):
    """The training data does not meet a method's requirements."""
