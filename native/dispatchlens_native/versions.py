"""Tells the installations of a package apart, for cache keys."""

import functools
import importlib.util
import os


@functools.cache
def installed_version(package: str) -> str:
    """Returns a text that changes when a package is installed anew.

    It imports neither the package nor `importlib.metadata`, since the cache is there to save that time.
    """
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        return "not installed"
    return f"{spec.origin} {os.stat(spec.origin).st_mtime_ns}"
