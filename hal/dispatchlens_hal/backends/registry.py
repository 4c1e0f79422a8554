"""The backends that can time a dispatch. Everything that depends on which backend is meant is a field here.

This module is light: a backend's own file is imported only by the worker, when it is used.
"""

from typing import NamedTuple

from dispatchlens_analyses.errors import InputError
from dispatchlens_analyses.model.buffer_constraints import IREE_CONSTRAINTS, BufferConstraints
from dispatchlens_analyses.model.globs import matches
from dispatchlens_hal.protocol.common import BackendDescription


class BackendInfo(NamedTuple):
    """What can be known of a backend without loading it."""

    name: str
    """What `--backend` takes."""
    module: str
    """The module that implements `backends.interface.Backend`."""
    label: str
    """Whose time it is. Results carry it."""
    title: str
    """How the backend is shown beside a timing."""
    constraints: BufferConstraints
    is_our_device: bool = False
    """Whether it runs the whole call on real operands, so that its early results are shown and it can be traced."""
    is_baseline: bool = False
    """Whether it is what the user ships, so that headroom is measured against it."""


_REGISTERED = (
    BackendInfo(
        name="numba",
        module="dispatchlens_hal.backends.numba_backend",
        label="Dispatch Lens CPU HAL",
        title="Dispatch Lens CPU HAL (numba)",
        constraints=BufferConstraints(max_allocation=None, max_range=None, alignment=1),
        is_our_device=True,
    ),
    BackendInfo(
        name="iree",
        module="dispatchlens_hal.backends.iree_backend",
        label="IREE",
        title="IREE",
        constraints=IREE_CONSTRAINTS,
        is_baseline=True,
    ),
)
BACKENDS = {backend.name: backend for backend in _REGISTERED}
OUR_DEVICE = next(backend for backend in _REGISTERED if backend.is_our_device)
BASELINE = next(backend for backend in _REGISTERED if backend.is_baseline)
PEER_NAME = "onnxruntime"
"""What `--backend` also takes for an ONNX model. It times the model's own nodes, and so the worker does not run it."""
PEER_LABEL = "ONNX Runtime"


def names_matching(globs: str) -> set[str]:
    """Returns the names, the peer's too, that globs between commas match. Raises `InputError` if one matches none."""
    names = set()
    for glob in globs.split(","):
        matching = {name for name in (*BACKENDS, PEER_NAME) if matches(glob.strip(), name)}
        if not matching:
            raise InputError(f"no backend matches '{glob}'; there are {', '.join(BACKENDS)} and {PEER_NAME}")
        names |= matching
    return names


def backends_matching(globs: str) -> list[BackendInfo]:
    """Returns the backends of the worker that globs match, our device first. Raises `InputError` if there is none."""
    names = names_matching(globs)
    if names == {PEER_NAME}:
        raise InputError(f"the backend {PEER_NAME} can only profile an .onnx model")
    backends = (backend for backend in _REGISTERED if backend.name in names)
    return sorted(backends, key=lambda backend: not backend.is_our_device)


def backend_of(description: BackendDescription) -> BackendInfo | None:
    """Returns the backend that made a measurement, or None if it is none of ours, as in an imported profile."""
    return BACKENDS.get(description.name)


def title_of(description: BackendDescription) -> str:
    """Returns how the maker of a measurement is shown beside it."""
    if backend := backend_of(description):
        return backend.title
    return description.label if isinstance(description.label, str) else description.name
