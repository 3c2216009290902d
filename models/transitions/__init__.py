"""Travel times between cameras, learned from clusters of images. See docs/transitions.md."""
