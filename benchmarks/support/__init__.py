"""Data generators, clients and reporting that the benchmarks share."""
