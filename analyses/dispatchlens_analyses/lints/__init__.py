"""Lints, one in each file. The docstring of a lint's function is its entry in the reference."""

import importlib
import pkgutil

from dispatchlens_analyses.lints.registry import LINTS

# Importing a lint's module registers it.
for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

__all__ = ["LINTS"]
