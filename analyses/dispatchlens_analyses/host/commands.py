"""What host code asks of a device, and the machine that it asks."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from dispatchlens_analyses.host.values import Allocation, Range
from dispatchlens_analyses.model.executables import Export
from dispatchlens_analyses.symbolic.nodes import Index, unknown
from dispatchlens_analyses.symbolic.sizes import Scalar
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.constants import scalar_bytes
from dispatchlens_grammar.values.types import bit_width, is_scalar


class BoundRange(NamedTuple):
    range: Range
    access: str  # ro, wo or rw.


class Constant(NamedTuple):
    value: Scalar
    type: str


@dataclass(eq=False)
class Command:
    op: Op
    times: Index  # More than 1 inside a loop that was summarised instead of followed.

    @property
    def kind(self) -> str:
        return type(self).__name__.lower()

    @property
    def ranges(self) -> Sequence[BoundRange]:
        return ()


@dataclass(eq=False)
class Dispatch(Command):
    export: Export | None
    workload: Sequence[Index]
    constants: Sequence[Constant]
    bindings: Sequence[BoundRange]
    grid: Sequence[Index] | None = None  # Where the host code states the workgroup count.
    dimensions: Sequence[Index] = ()  # The dynamic sizes of a flow dispatch's operands, then of its results.

    @property
    def ranges(self) -> Sequence[BoundRange]:
        return self.bindings

    @property
    def push_constants(self) -> list[int | None]:
        """As 32-bit words, the low one of a 64-bit value first."""
        words: list[int | None] = []
        for value, kind in self.constants:
            count = (bit_width(kind) + 31) // 32 if is_scalar(kind) else 1
            data = scalar_bytes(value, kind) if isinstance(value, int | float) else None
            words += (
                int.from_bytes(data[4 * place : 4 * place + 4], "little") if data else None for place in range(count)
            )
        return words

    @functools.cached_property
    def memo(self) -> dict[str, Any]:
        return {}


@dataclass(eq=False)
class Fill(Command):
    target: Range
    pattern: Constant

    @property
    def ranges(self) -> Sequence[BoundRange]:
        return (BoundRange(self.target, "wo"),)


@dataclass(eq=False)
class Copy(Command):
    source: Range
    target: Range

    @property
    def ranges(self) -> Sequence[BoundRange]:
        return BoundRange(self.source, "ro"), BoundRange(self.target, "wo")


class Barrier(Command):
    """Commands between two barriers may run at the same time."""


@dataclass(eq=False)
class Submission:
    op: Op
    commands: Sequence[Command]
    awaited: frozenset[Submission] = frozenset()


class Allocated(NamedTuple):
    allocation: Allocation


class Released(NamedTuple):
    allocation: Allocation


class Wait(NamedTuple):
    op: Op
    awaited: frozenset[Submission]
    times: Index


class Readback(NamedTuple):
    op: Op
    source: Range
    times: Index


Event = Submission | Allocated | Released | Wait | Readback


class Machine:
    """Records what a call does and runs nothing. The device extends it."""

    is_exact = False  # An exact machine knows every value, so what cannot be evaluated is an error.

    def __init__(self) -> None:
        self.events: list[Event] = []

    def record(self, event: Event) -> None:
        self.events.append(event)

    def read(self, source: Range, element: str, op: Op) -> Any:
        return unknown("it is read back from the device")
