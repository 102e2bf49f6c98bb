"""Right-censored targets: their validation, the baseline hazard and the metrics."""
