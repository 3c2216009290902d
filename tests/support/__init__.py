"""The harness that the tests and the benchmarks share."""
