"""Figures of a Dataset."""
