"""Benchmarks of Filbert beside its peers. Run `python -m benchmarks --help`."""
