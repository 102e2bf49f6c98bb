"""Benchmarks of ``skdigest.embedding``."""
