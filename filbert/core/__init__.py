"""Errors, settings and trace formats: all that a client needs, with no compiler."""
