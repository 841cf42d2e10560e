"""Benchmarks of `gpupick sections`."""
