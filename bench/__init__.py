"""Benchmarks. bench/run is the way in."""
