"""A trace as the bytes of its file."""

from filbert.core.strict_json import json_parts


def to_json(trace):
    return b"".join(json_parts(trace))


def to_netcdf(trace):
    return bytes(trace.to_netcdf(engine="h5netcdf"))
