"""Continue the effect of a date past the training period. No torch or numba."""
