"""What each op in host code means."""

import importlib
import pkgutil

# Importing a module registers its handlers.
for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
