"""The torch modules of the sequence estimators."""
