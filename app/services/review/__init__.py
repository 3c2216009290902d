"""Human review: the queue of image pairs, and suggested identities."""
