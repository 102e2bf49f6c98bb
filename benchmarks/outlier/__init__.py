"""Benchmarks of ``skdigest.outlier``."""
