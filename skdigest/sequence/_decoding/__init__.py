"""Search for output sequences, and score them against references."""
