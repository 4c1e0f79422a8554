"""What host code asks of a device, and the machine that it asks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal, NamedTuple

from dispatchlens_analyses.host.values import Allocation, Array, Range
from dispatchlens_analyses.model.executables import Export
from dispatchlens_analyses.symbolic.nodes import Index, Node, unknown
from dispatchlens_analyses.symbolic.sizes import Scalar
from dispatchlens_grammar.memoizing import Memoizing
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.scalars import scalar_bytes
from dispatchlens_grammar.values.types import bit_width, is_scalar

AccessMode = Literal["ro", "wo", "rw"]
_WORD_BYTES = 4
_WORD_BITS = 32


class BoundRange(NamedTuple):
    """A range that a command names, and whether the command says that it reads it, writes it, or both."""

    range: Range
    access: AccessMode


class Constant(NamedTuple):
    """A scalar operand of a command, with its type: a push constant, or the pattern of a fill."""

    value: Scalar
    type: str

    @property
    def words(self) -> Sequence[int | None]:
        """Returns the value as 32-bit words, the lowest first. They are None if the value is not a known number."""
        count = (bit_width(self.type) + _WORD_BITS - 1) // _WORD_BITS if is_scalar(self.type) else 1
        if isinstance(self.value, Node):
            return [None] * count
        data = scalar_bytes(self.value, self.type)
        starts = range(0, count * _WORD_BYTES, _WORD_BYTES)
        return [int.from_bytes(data[start : start + _WORD_BYTES], "little") for start in starts]


@dataclass(eq=False)
class Command(Memoizing):
    """One entry of a command buffer, and the op that recorded it."""

    op: Op
    times: Index  # How often it runs. This is 1, except in a loop or branch that was summarised instead of followed.

    @property
    def kind(self) -> str:
        """Returns `dispatch`, `fill`, `copy` or `barrier`."""
        return type(self).__name__.lower()

    @property
    def ranges(self) -> Sequence[BoundRange]:
        """Returns the ranges that the command names. A kernel may touch less than that."""
        return ()


@dataclass(eq=False)
class Dispatch(Command):
    """Runs a kernel. `export` is None if its executable is not in the file."""

    export: Export | None
    workload: Sequence[Index]
    constants: Sequence[Constant]
    bindings: Sequence[BoundRange]
    grid: Sequence[Index] | None = None  # The workgroup count, where the host code states it.
    dimensions: Sequence[Index] = ()  # The dynamic sizes of a flow dispatch's operands, then of its results.

    @property
    def ranges(self) -> Sequence[BoundRange]:
        return self.bindings

    @property
    def push_constants(self) -> list[int | None]:
        """Returns the constants as the 32-bit words that a device would get."""
        return [word for constant in self.constants for word in constant.words]


@dataclass(eq=False)
class Fill(Command):
    """Repeats a pattern over a range."""

    target: Range
    pattern: Constant

    @property
    def ranges(self) -> Sequence[BoundRange]:
        return (BoundRange(self.target, "wo"),)


@dataclass(eq=False)
class Copy(Command):
    """Copies one range to another."""

    source: Range
    target: Range

    @property
    def ranges(self) -> Sequence[BoundRange]:
        return BoundRange(self.source, "ro"), BoundRange(self.target, "wo")


class Barrier(Command):
    """Waits for the commands before it. Commands between two barriers may run at the same time."""


class EarlierWork(Enum):
    """Stands in a timepoint for all that was submitted before, where the evaluator cannot tell what is awaited."""

    ALL = auto()


@dataclass(eq=False)
class Submission:
    """The host hands commands to the device, to start once the `awaited` timepoint is reached."""

    op: Op
    commands: Sequence[Command]
    awaited: Timepoint = frozenset()
    blocks_host: bool = False  # Whether the host goes on only when it is done.


# A `!stream.timepoint` is the set of submissions and queued allocations that it waits for.
Timepoint = frozenset[Submission | Allocation | EarlierWork]
IMMEDIATE: Timepoint = frozenset()
AFTER_ALL: Timepoint = frozenset((EarlierWork.ALL,))


def submissions_in(timepoint: Timepoint) -> list[Submission]:
    return [part for part in timepoint if isinstance(part, Submission)]


class Allocated(NamedTuple):
    """The host allocates memory. What it queues for the device to allocate is there only once it is awaited."""

    allocation: Allocation
    is_queued: bool = False


class Released(NamedTuple):
    """The host gives memory back, once a timepoint is reached. The planner's own releases have no op."""

    allocation: Allocation
    op: Op | None = None
    awaited: Timepoint = AFTER_ALL
    times: Index = 1


class Wait(NamedTuple):
    """The host blocks until a timepoint is reached."""

    op: Op
    awaited: Timepoint
    times: Index


class Readback(NamedTuple):
    """The host reads one element from the device's memory."""

    op: Op
    source: Range
    times: Index


Event = Submission | Allocated | Released | Wait | Readback


class Expectation(NamedTuple):
    """A test says that a value is close to `expected`, or without that, whether all its elements are true."""

    op: Op
    actual: Array | int
    expected: Array | None = None
    is_true: bool = True
    atol: float = 0
    rtol: float = 0


class Machine:
    """Records what a call does, and runs nothing. The device extends it to run each event as it comes."""

    is_exact = False  # An exact machine knows every value, so what cannot be evaluated is an error.

    def __init__(self) -> None:
        self.events: list[Event] = []

    def record(self, event: Event) -> None:
        """Takes the next thing that the host code does."""
        self.events.append(event)

    def read(self, source: Range, element: str, op: Op) -> Scalar:
        """Returns the element that a range holds, which only a machine that runs commands can know."""
        return unknown("it is read back from the device")

    def expect(self, expectation: Expectation) -> None:
        """Takes a test's expectation. A machine that is asked for results raises `ProgramError` if it is not met."""

    def note_broken_promise(self, op: Op, message: str) -> None:
        """Is called when a number is not what a `util.assume.int` promises. The evaluation goes on."""
