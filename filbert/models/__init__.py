"""The model language: parsing, checking, distributions, and binding a model to data."""
