"""Benchmarks of ``skdigest.generative``."""
