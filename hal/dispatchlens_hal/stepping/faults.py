"""What can go wrong in a run: faults of the kernel, and our own refusal to run it."""

from enum import Enum, auto
from typing import NamedTuple

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_grammar.tree import Op


class RefusalError(ProgramError):
    """We cannot run a kernel. That says nothing about whether the kernel is right."""


class FaultKind(Enum):
    OUT_OF_BOUNDS = auto()
    UNDEFINED = auto()
    """Poison, or an element that nothing wrote, reaches a result, an address or a branch."""
    DIVISION_BY_ZERO = auto()
    RACE = auto()
    BARRIER = auto()
    """Some threads of a workgroup reach a barrier, and others do not."""
    ASSERTION = auto()


class Fault(NamedTuple):
    """Something that a kernel did wrong."""

    kind: FaultKind
    op: Op
    message: str
    other: Op | None = None
    """The op that made the undefined value, or the other access of a race."""


class Origin(NamedTuple):
    """Why some elements are undefined. That is a fault only once they matter."""

    kind: FaultKind
    op: Op
    description: str


class StoppedError(Exception):
    """Ends a run at a fault after which the kernel could do anything."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault.message)
        self.fault = fault
