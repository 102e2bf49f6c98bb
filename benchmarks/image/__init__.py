"""Benchmarks of ``skdigest.image``."""
