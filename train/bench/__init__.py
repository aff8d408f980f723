"""Benchmarks. `python -m train.bench --help` lists them."""
