"""The old home of `dispatchlens_hal.protocol.jobs`."""

# TRANSITIONAL: the whole module.
from typing import Any

from dispatchlens_hal.protocol.jobs import Input, RunSettings

__all__ = ["Input", "Json", "RunSettings"]

Json = dict[str, Any]
