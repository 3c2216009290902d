"""The model registry: model records, model files, their storage, and the embedder."""
