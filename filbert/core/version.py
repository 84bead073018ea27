"""The version of Filbert."""

__version__ = "0.1.0"
