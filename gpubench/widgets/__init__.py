"""Notebook widgets. They build descriptions and show results."""
