"""The fitted model: its state, predictions, explanations and edits."""
