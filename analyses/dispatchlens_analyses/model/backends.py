"""The old home of `globs`, `buffer_constraints` and `dispatchlens_hal.backends.registry`."""

# TRANSITIONAL: the whole module.
from typing import NamedTuple

from dispatchlens_analyses.model.buffer_constraints import IREE_CONSTRAINTS, BufferConstraints
from dispatchlens_analyses.model.globs import matches

__all__ = ["BACKENDS", "matches"]


class BackendInfo(NamedTuple):
    label: str
    constraints: BufferConstraints


BACKENDS = {
    "numba": BackendInfo("Dispatch Lens CPU HAL", BufferConstraints(None, None, 1)),
    "iree": BackendInfo("IREE", IREE_CONSTRAINTS),
}
