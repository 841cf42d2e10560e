"""The speed benchmarks. `python -m benchmarks.speed --help` says how to run them."""
