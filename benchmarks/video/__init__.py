"""Benchmarks of video import, on the PETS09-S2L1 frames encoded as H.264."""
