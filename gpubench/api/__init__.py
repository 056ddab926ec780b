"""The facade behind the public names."""
