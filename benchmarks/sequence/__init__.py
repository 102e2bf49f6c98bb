"""Benchmarks of ``skdigest.sequence``."""
