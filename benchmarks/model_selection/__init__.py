"""Benchmarks of ``skdigest.model_selection``."""
