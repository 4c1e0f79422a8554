"""The backends that can time a dispatch, and what each can hold."""

import re
from dataclasses import dataclass

from dispatchlens_analyses.errors import InputError


@dataclass(frozen=True)
class BufferConstraints:
    max_allocation: int | None = 1 << 30
    max_range: int | None = 1 << 30
    alignment: int = 16  # Of offsets and ranges.


@dataclass(frozen=True)
class BackendInfo:
    name: str
    label: str  # Says whose time it is, beside every timing.
    constraints: BufferConstraints


BACKENDS = {
    backend.name: backend
    for backend in (
        BackendInfo("numba", "Dispatch Lens CPU HAL", BufferConstraints(None, None, 1)),
        BackendInfo("iree", "IREE", BufferConstraints()),
    )
}


def matches(glob: str, name: str) -> bool:
    """`*` is any run of characters and `?` any one. Nothing else is special."""
    # An atomic group for each star keeps the match linear.
    head, *rest = (re.escape(part).replace(r"\?", ".") for part in glob.split("*"))
    pattern = head + "".join(f"(?>.*?{part})" for part in rest[:-1]) + "".join(f".*{part}" for part in rest[-1:])
    return re.fullmatch(pattern, name, re.DOTALL) is not None


def backends_matching(glob: str) -> list[BackendInfo]:
    found = [backend for name, backend in BACKENDS.items() if matches(glob, name)]
    if not found:
        raise InputError(f"no backend matches '{glob}'; there are {' and '.join(BACKENDS)}")
    return found
