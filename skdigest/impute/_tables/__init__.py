"""Read the input as codes in series order, and write the fills back. No torch."""
