"""Groups tracks into people. See docs/linking.md."""
