"""What a worker does with one point: verify it, then sample it."""
