"""Costs, timings and benchmarks of IREE dispatches. The public API is `load`, `Module` and `Error`."""

from typing import TYPE_CHECKING, Any

from dispatchlens.errors import Error

if TYPE_CHECKING:
    from dispatchlens.api import Module, load

__all__ = ["Error", "Module", "load"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    """The command line imports this package too, and should not wait for what it does not use."""
    if name not in __all__:
        raise AttributeError(f"module 'dispatchlens' has no attribute '{name}'")
    from dispatchlens import api

    return getattr(api, name)
