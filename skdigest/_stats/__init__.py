"""Statistics that several families share. No torch."""
