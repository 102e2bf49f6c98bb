"""The training engine of every torch model, and the conversion of its fitted state."""
