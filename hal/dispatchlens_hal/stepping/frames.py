"""The state of a run: which instances are executing, and the values that their SSA names have."""

import functools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from dispatchlens_analyses.host.commands import Constant
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.stepping.bindings import Bindings
from dispatchlens_hal.stepping.faults import Fault, FaultKind, Origin, RefusalError
from dispatchlens_hal.stepping.memory import Space, Storage, Value, View
from dispatchlens_hal.stepping.races import actors_of
from dispatchlens_hal.stepping.values import Array, Data, Index, as_index

LOCKSTEP_INSTANCES = 4096
"""About how many instances run at once. More would save little time, and every value would take more memory."""

LEFT_OUT = 1 << 30
"""The origin of the elements that a workgroup which was not chosen would have computed. It outranks all others."""

WorkgroupChoice = Callable[[int], Sequence[int]]
"""Is given the number of workgroups, and returns those to run."""


class Unit(Enum):
    """What one instance stands for."""

    WORKGROUP = auto()
    SUBGROUP = auto()
    THREAD = auto()


@dataclass(frozen=True)
class Instances:
    """Some instances that run in lockstep. Each array has a number for each of them."""

    grid_position: Array
    """The place in the grid of the launch, with x changing fastest."""
    workgroup: Array
    """The place in the grid, or the turn of the `scf.forall` that stands for the grid."""
    thread: Array
    """The place in the workgroup, with x changing fastest. For a subgroup, it is that of its first thread."""
    team_size: Array
    """How many instances of the same workgroup must reach a barrier."""
    unit: Unit
    is_distributed: bool
    """Whether the work has been shared among workgroups."""

    @property
    def count(self) -> int:
        return len(self.workgroup)

    def taken(self, chosen: Array) -> "Instances":
        return replace(
            self,
            grid_position=self.grid_position[chosen],
            workgroup=self.workgroup[chosen],
            thread=self.thread[chosen],
            team_size=self.team_size[chosen],
        )

    @functools.cached_property
    def teams(self) -> Array:
        """The workgroups, numbered again from 0 without gaps."""
        return np.unique(self.workgroup, return_inverse=True)[1]

    @functools.cached_property
    def actors(self) -> Array:
        return actors_of(self.workgroup, self.thread)


class Seen(NamedTuple):
    """A result of an op, with the instances along the first axis. Its length is 1 if they all have the same value."""

    values: Array
    is_defined: Array | None
    """False for the padding of tensors whose sizes differ, and for elements that are known to be undefined."""


class Listener:
    """Hears the values of ops. It may raise an exception to end the run."""

    def wants(self, op: Op) -> bool:
        """Returns whether to hear of an op. Ops in the body of a linalg op are never heard of."""
        return True

    def on_results(self, op: Op, results: Sequence[Seen | None], instances: Instances) -> None:
        """An op has run, as it does once for each turn of the loops around it. A memref is given as None."""


@dataclass
class Run:
    """What all instances of one launch share."""

    bindings: Bindings
    constants: Sequence[Constant]
    workgroup_size: Sequence[int]
    subgroup_size: int | None
    find_symbol: Callable[[str], Op | None]
    grid: Sequence[int] = (1, 1, 1)
    checks: bool = False
    """Whether to follow undefined values, and to look for races and for indices outside their dimensions."""
    listener: Listener | None = None
    choose_workgroups: WorkgroupChoice | None = None
    deadline: float | None = None

    def __post_init__(self) -> None:
        self.faults: dict[tuple[FaultKind, Op], Fault] = {}
        self.origins: list[Origin] = []
        self.numbered_ops: list[Op] = []
        self._origin_numbers: dict[Origin, int] = {}
        self._op_numbers: dict[Op, int] = {}
        self._barriers_passed = np.zeros(0, np.int32)

    def report(self, kind: FaultKind, op: Op, message: str, other: Op | None = None) -> None:
        self.faults.setdefault((kind, op), Fault(kind, op, message, other))

    def origin(self, op: Op, description: str, kind: FaultKind = FaultKind.UNDEFINED) -> int:
        """Returns the number that marks the undefined elements which an op makes, or 0 if those are not followed."""
        if not self.checks:
            return 0
        origin = Origin(kind, op, description)
        if origin not in self._origin_numbers:
            self.origins.append(origin)
            self._origin_numbers[origin] = len(self.origins)
        return self._origin_numbers[origin]

    def report_use(self, op: Op, origins: Array | None, use: str) -> None:
        """Reports the undefined ones among some elements that matter. `use` says what an op does with them."""
        if origins is not None and 0 < (number := int(origins.max(initial=0))) < LEFT_OUT:
            origin = self.origins[number - 1]
            self.report(origin.kind, op, f"{op.name} {use} {origin.description}", origin.op)

    def op_number(self, op: Op) -> int:
        if op not in self._op_numbers:
            self._op_numbers[op] = len(self.numbered_ops)
            self.numbered_ops.append(op)
        return self._op_numbers[op]

    def epochs_of(self, instances: Instances) -> Array:
        """Returns how many barriers the workgroup of each instance has passed."""
        missing = int(instances.workgroup.max()) + 1 - self._barriers_passed.size
        if missing > 0:
            self._barriers_passed = np.pad(self._barriers_passed, (0, missing))
        return self._barriers_passed[instances.workgroup]

    def synchronize(self, instances: Instances) -> None:
        """Puts all that the workgroups of some instances have done before all that they will do."""
        if self.checks:
            epochs = self.epochs_of(instances)
            self._barriers_passed[instances.workgroup] = epochs + 1

    def check_deadline(self, op: Op) -> None:
        if self.deadline is not None and time.monotonic() > self.deadline:
            raise RefusalError("the kernel did not end within the time limit", op)


class Frame(dict[str, Value]):
    """The values of SSA names in some instances.

    A frame for other instances, such as those that take a branch, has a parent. It takes each outer value from there
    when it first needs it. `chosen` has the parent's instance for each of its own.
    """

    def __init__(
        self,
        run: Run,
        instances: Instances,
        parent: "tuple[Frame, Array] | None" = None,
        own_spaces: Sequence[Space] = (),
    ) -> None:
        self.run = run
        self.instances = instances
        self.count = instances.count
        self._parent = parent
        self._own_spaces = own_spaces
        self._own_copies: dict[Storage, Storage] = {}

    def __missing__(self, name: str) -> Value:
        if self._parent is None:
            raise MalformedError(f"{name} is not defined")
        parent, chosen = self._parent
        value = taken(parent[name], chosen)
        if isinstance(value, View) and not value.is_tensor and value.storage.space in self._own_spaces:
            value = self._own_copy(value)
        self[name] = value
        return value

    def data(self, name: str) -> Data:
        value = self[name]
        if not isinstance(value, Data):
            raise MalformedError(f"{name} should be a scalar or a vector")
        return value

    def view(self, name: str) -> View:
        value = self[name]
        if not isinstance(value, View):
            raise MalformedError(f"{name} should be a tensor or a memref")
        return value

    def part(self, chosen: Array) -> "Frame":
        """Returns a frame for some of the instances, which are given in order."""
        return self if len(chosen) == self.count else Frame(self.run, self.instances.taken(chosen), (self, chosen))

    def rows_in(self, space: Space) -> Array:
        """Returns which row of a new allocation each instance has."""
        return self.instances.teams if space is Space.WORKGROUP else np.arange(self.count)

    def _own_copy(self, view: View) -> View:
        """Gives each workgroup or thread its own memory, though IREE has hoisted the allocation out of their loop."""
        storage = view.storage
        if not storage.row_size:
            return view
        rows = self.rows_in(storage.space)
        if storage not in self._own_copies:
            old_rows = np.zeros(int(rows.max()) + 1, np.int64)
            old_rows[rows] = view.base // storage.row_size
            self._own_copies[storage] = storage.with_rows(old_rows)
        base: Index = as_index(rows * storage.row_size) + view.base % storage.row_size
        return view._replace(storage=self._own_copies[storage], base=base)


def taken(value: Value, chosen: Array) -> Value:
    """Returns a value as some of the instances have it."""
    return value.taken(chosen) if isinstance(value, Data | View) else value
