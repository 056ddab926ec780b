"""Benchmark, tune and analyse compute kernels."""
