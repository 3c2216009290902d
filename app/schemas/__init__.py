"""Request models. The response models that the client reads are in `reid_client`."""
