"""Benchmarks of ``skdigest.impute``."""
