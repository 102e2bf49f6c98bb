"""Benchmarks against peers; run them with ``python -m benchmarks``."""
