"""The encoding, training, calibration and sampling that both models use."""
