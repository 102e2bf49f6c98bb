"""Benchmarks of ``skdigest.transfer``."""
