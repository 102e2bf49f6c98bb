"""Benchmarks that span all estimators."""
