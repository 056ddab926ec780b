"""Generators, tables and references that applications use."""
