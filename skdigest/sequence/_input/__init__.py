"""Convert user input to sequences of token ids or of frames."""
