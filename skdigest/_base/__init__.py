"""What all estimators share. Nothing here imports torch."""
