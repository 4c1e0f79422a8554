"""A scheduled kernel: its stages of workgroups, and where its temporary buffers lie."""

import functools
import itertools
import operator
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.kernels.ir import (
    Buffer,
    Kernel,
    Loop,
    Nest,
    Statement,
    all_expressions,
    all_statements,
    loads_in,
    reads_of,
)
from dispatchlens_analyses.symbolic.intervals import UNBOUNDED
from dispatchlens_analyses.symbolic.nodes import (
    Index,
    Node,
    Parameter,
    Sum,
    Variable,
    bounds,
    ceil_div,
    free_in,
    lift,
    maximum,
    nodes_in,
    plain,
    product,
    terms_of,
    total,
    variable,
)
from dispatchlens_analyses.symbolic.value_nodes import Fold
from dispatchlens_hal.compiler.plans import Plan

PREFETCH_REACH = 1 << 19
"""How far past its packed weights a kernel may prefetch. Prefetching a page that was never touched is very slow."""

_ALIGNMENT = 64  # Of each temporary, in bytes.
_LARGEST_KNOWN_SIZE = UNBOUNDED >> 32  # A bound this large comes from an integer's type, and says nothing.


@dataclass
class Stage:
    """Workgroups that may run in any order, once every earlier stage has ended."""

    workgroup: Variable  # Holds the workgroup's number.
    count: Index
    body: list[Statement]
    is_constant: bool = False  # Whether it fills shared temporaries from constant data alone. Such stages come first.

    def buffers(self) -> list[Buffer]:
        """Returns the buffer of each access in the stage, in order."""
        return [access.buffer for access in loads_in(all_expressions(self.body))]


class Arena(StrEnum):
    """The scratch memory that the device hands to a kernel."""

    PRIVATE = "private"  # Each thread has one. It holds the temporaries that only one stage uses.
    SHARED = "shared"  # It holds the temporaries that pass from one stage to another.
    KEPT = "kept"  # It holds what the constant stages make, which lasts from one launch to the next.


class Placement(NamedTuple):
    arena: Arena
    offset: Index


class Scratch(NamedTuple):
    """Where a kernel's temporaries lie. One that has no placement is a single element, and lives on the stack."""

    placements: dict[Buffer, Placement]
    private_bytes_by_stage: Sequence[Index]
    shared_bytes: Index
    kept_bytes: Index


class FoldLanes(NamedTuple):
    """The counter of a fold that runs across the lanes of a vector, and the count of those lanes."""

    counter: Variable
    width: int


@dataclass
class Schedule:
    """The loops that a plan makes of a kernel, ready to be emitted."""

    kernel: Kernel
    plan: Plan
    stages: list[Stage]
    scratch: Scratch
    fold_lanes: Mapping[Fold, FoldLanes]  # For each fold that runs across lanes by itself.

    def with_kept_arena(self) -> "Schedule":
        """Returns the schedule with what its constant stages make in an arena of its own."""
        return replace(self, scratch=place_temporaries(self.stages, has_kept_arena=True))

    @functools.cached_property
    def constant_parameters(self) -> list[Parameter]:
        """The parameters that decide what the constant stages make."""
        stages = [stage for stage in self.stages if stage.is_constant]
        roots = [root for stage in stages for root in all_expressions(stage.body)]
        roots += (buffer.offset for stage in stages for buffer in stage.buffers())
        return nodes_in([*roots, *(stage.count for stage in stages)], Parameter)


def stage_name(number: int) -> str:
    """Returns the symbol of a stage's function."""
    return f"stage{number}"


def group_into_stages(
    statements: Sequence[Statement], may_use_threads: bool, constant_bindings: Collection[int]
) -> list[Stage]:
    """Makes a stage of each parallel loop, and a stage of one workgroup of each run of other statements."""
    is_constant = _constant_statements(statements, constant_bindings)
    once = _grouped(itertools.compress(statements, is_constant), may_use_threads)
    always = _grouped(itertools.compress(statements, map(operator.not_, is_constant)), may_use_threads)
    return [*(replace(stage, is_constant=True) for stage in once), *(always or [Stage(variable(1), 1, [])])]


def _constant_statements(statements: Sequence[Statement], constant_bindings: Collection[int]) -> list[bool]:
    """Returns for each statement whether it only fills temporaries of its own from constant data."""
    if not constant_bindings:
        return [False] * len(statements)
    inner = [list(all_statements([statement])) for statement in statements]
    written = [{place.buffer for part in parts if isinstance(part, Nest) for place in part.places} for parts in inner]
    writers = Counter(buffer for buffers in written for buffer in buffers)
    kept: set[Buffer] = set()
    verdicts = []
    for parts, own in zip(inner, written):
        read = {load.buffer for part in parts for load in reads_of(part)} - own
        is_constant = (
            bool(read and own)
            and all(buffer.binding in constant_bindings or buffer.data or buffer in kept for buffer in read)
            and all(buffer.is_temporary and writers[buffer] == 1 for buffer in own)
        )
        verdicts.append(is_constant)
        kept |= own if is_constant else set()
    return verdicts


def _grouped(statements: Iterable[Statement], may_use_threads: bool) -> list[Stage]:
    stages: list[Stage] = []
    for statement in statements:
        if may_use_threads and isinstance(statement, Loop) and _can_be_launched(statement):
            stages.append(Stage(statement.counter, statement.extent, statement.body))
        elif stages and stages[-1].count == 1:
            stages[-1].body.append(statement)
        else:
            stages.append(Stage(variable(1), 1, [statement]))
    return stages


def _can_be_launched(loop: Loop) -> bool:
    """Returns whether a loop's turns can be workgroups, whose count the host must know before the kernel runs."""
    return loop.is_parallel and not lift(loop.extent).is_data


def place_temporaries(stages: Sequence[Stage], has_kept_arena: bool = False) -> Scratch:
    """Lays out the temporaries. Stages run one after another, so each starts again at the private arena's front."""
    placements = {}
    private_ends: list[Index] = [0] * len(stages)
    ends: dict[Arena, Index] = {Arena.SHARED: 0, Arena.KEPT: 0}
    for buffer, stage_numbers in _stages_by_temporary(stages).items():
        size = ceil_div(buffer.bytes_of(maximum(_ceiling(product(buffer.shape)), 1)), _ALIGNMENT) * _ALIGNMENT
        if len(stage_numbers) > 1:
            is_kept = has_kept_arena and stages[min(stage_numbers)].is_constant
            arena = Arena.KEPT if is_kept else Arena.SHARED
            placements[buffer] = Placement(arena, ends[arena])
            ends[arena] += size
        elif buffer.shape != (1,):
            (stage_number,) = stage_numbers
            placements[buffer] = Placement(Arena.PRIVATE, private_ends[stage_number])
            private_ends[stage_number] += size
    return Scratch(placements, private_ends, maximum(0, ends[Arena.SHARED]), ends[Arena.KEPT])


def _stages_by_temporary(stages: Sequence[Stage]) -> dict[Buffer, set[int]]:
    users: dict[Buffer, set[int]] = {}
    for number, stage in enumerate(stages):
        for buffer in stage.buffers():
            if buffer.is_temporary:
                users.setdefault(buffer, set()).add(number)
    return users


def _varies(size: Node) -> bool:
    return bool(size.free) or size.is_data


def _ceiling(size: Index) -> Index:
    """Returns an upper bound on a size that depends on no loop counter or data, so that the host can compute it."""
    if isinstance(size, int) or not _varies(size):
        return size
    if size.op == "minsi":
        steadier = min(size.args, key=_varies)
        return _ceiling(plain(steadier))
    if size.op == "maxsi":
        left, right = size.args
        return maximum(_ceiling(plain(left)), _ceiling(plain(right)))
    if isinstance(size, Sum):
        return _polynomial_ceiling(size)
    if size.op == "floordiv" and not size.args[1].free:
        dividend, divisor = size.args
        return _ceiling(plain(dividend)) // plain(divisor)
    if isinstance(size, Variable) and size.extent is not None:
        return size.extent
    if bounds(size).high >= _LARGEST_KNOWN_SIZE:
        raise ProgramError("the size of a tensor inside the kernel depends on its data")
    return bounds(size).high


def _polynomial_ceiling(size: Node) -> Index:
    terms = []
    for factors, coefficient in terms_of(size).items():
        # A term that is subtracted, and that grows with a counter, takes the least away when it is 0.
        if coefficient > 0 or not free_in(*factors):
            terms.append(product(map(_ceiling, factors)) * coefficient)
    return total(terms)
