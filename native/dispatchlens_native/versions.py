"""Tells the releases of a package apart, for cache keys."""

import functools
import importlib.util
from pathlib import Path

from dispatchlens_native.cache import digest

# Where packages state their version: lark in the first, numba in the second, and numpy in the third.
_VERSION_FILES = ("__init__.py", "_version.py", "version.py")


@functools.cache
def installed_version(package: str) -> str:
    """Returns a digest of the files in which a package states its version.

    It imports neither the package nor `importlib.metadata`, since the cache is there to save that time.
    """
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        return "not installed"
    paths = [Path(spec.origin).with_name(name) for name in _VERSION_FILES]
    return digest(*(path.read_bytes() for path in paths if path.is_file()))
