"""Benchmarks of ``skdigest.neural``."""
