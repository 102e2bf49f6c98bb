"""Benchmarks of ``skdigest.additive``."""
