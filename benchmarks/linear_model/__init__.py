"""Benchmarks of ``skdigest.linear_model``."""
