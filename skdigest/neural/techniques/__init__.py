"""The values of the neural estimators' ``techniques`` parameter."""
