"""Turns frames into tracks with a few crops each. `pipeline` is the entry point."""

# The frames per second that are examined. A pedestrian moves a quarter of their height in each.
DEFAULT_FRAME_RATE = 3.0
