"""Fit a GA2M's lookup tables by bagged cyclic boosting."""
