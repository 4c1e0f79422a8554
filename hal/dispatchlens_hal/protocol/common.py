"""The small values that several results share."""

import math
from enum import StrEnum
from typing import Self

import msgspec
from msgspec import UNSET, UnsetType

from dispatchlens_grammar.positions import Line
from dispatchlens_grammar.tree import Op


class Place(msgspec.Struct, frozen=True, kw_only=True):
    """Where an op starts."""

    line: Line
    """The line, counted from 1."""
    node: str | UnsetType = UNSET
    """In an imported model, the node that the line came from."""
    offset: int
    """The byte offset in the analysed text."""

    @classmethod
    def of(cls, op: Op) -> Self:
        return cls(line=op.line, offset=op.start)


class Data(StrEnum):
    """Whether a run used only the user's data."""

    GIVEN = "given"
    SYNTHETIC = "synthetic"


class StandIn(StrEnum):
    """What a run had to make up."""

    INPUTS = "inputs"
    WEIGHTS = "weights"
    RESULTS = "results"
    """The results of a kernel that could not run."""


class BackendDescription(msgspec.Struct, frozen=True, kw_only=True):
    """The backend that made a measurement, as it was set up."""

    name: str
    """The backend's name, as `--backend` takes it, or `iree-profile` for an imported profile."""
    label: str | UnsetType = UNSET
    """Whose time it is, in words. A trace has no label."""
    threads: int | None
    """How many threads ran the kernels, or null if that is not known."""
    cpu: str | UnsetType = UNSET
    """The processor that ran the kernels, by LLVM's name, if that was this machine's."""
    device: str | UnsetType = UNSET
    """The device that IREE ran on."""


def finite_or_text(value: float) -> float | str:
    """Returns a number as JSON can hold it: NaN and the infinities become `nan`, `inf` and `-inf`."""
    number = float(value)
    return number if math.isfinite(number) else str(number)
