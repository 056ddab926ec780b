"""The Dataset: its schema, and functions of it."""
