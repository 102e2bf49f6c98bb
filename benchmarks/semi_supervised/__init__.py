"""Benchmarks of ``skdigest.semi_supervised``."""
