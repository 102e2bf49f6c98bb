"""Benchmarks of ``skdigest.inspection``."""
