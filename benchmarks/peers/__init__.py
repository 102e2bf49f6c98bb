"""Adapters for the libraries that the benchmarks compare with."""
