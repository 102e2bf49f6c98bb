"""Benchmarks of ``skdigest.decomposition``."""
