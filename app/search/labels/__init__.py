"""The labels of an index's images, stored as columns for filtering."""
