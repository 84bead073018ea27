"""The clients of the HTTP service. They load no compiler."""
