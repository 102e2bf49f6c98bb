"""The model of time series."""
