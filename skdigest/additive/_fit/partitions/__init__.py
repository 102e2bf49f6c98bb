"""Fit a GA2M on a partitioned table; start at ``training``."""
