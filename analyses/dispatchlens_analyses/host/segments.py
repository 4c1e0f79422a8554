"""Finds the segments of a function: runs of submissions between which the host code never looks at the device.

Nobody can tell when or how the commands of a segment run, so they can be compiled as one program.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from dispatchlens_analyses.host.commands import Barrier, Command, Submission
from dispatchlens_analyses.host.size_formulas import HostValue, SizeFormulas
from dispatchlens_analyses.host.ssa_values import as_size
from dispatchlens_analyses.host.values import Allocation
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.symbolic.nodes import Index, Symbol
from dispatchlens_grammar.memoizing import memoized
from dispatchlens_grammar.names import names_of
from dispatchlens_grammar.tree import Block, Op

EXECUTE = "stream.cmd.execute"
ALLOCATE = "stream.resource.alloca"
DEALLOCATE = "stream.resource.dealloca"
_JOIN = "stream.timepoint.join"
_MEMBERS = (EXECUTE, ALLOCATE, DEALLOCATE, _JOIN)
# These neither wait for the device nor touch a resource's bytes, and so may stand between the members.
_BYSTANDERS = (
    *("arith.", "math.", "util.align", "util.assume.int", "util.global.load", "cf.assert"),
    *("hal.buffer_view.dim", "hal.buffer_view.assert", "hal.element_type", "hal.encoding_type"),
    *("stream.tensor.import", "stream.timepoint.import", "stream.timepoint.immediate"),
)
# The last three keep caches coherent, which those of a CPU are anyway.
_COMMANDS = ("dispatch", "fill", "copy", "serial", "concurrent", "flush", "invalidate", "discard")
_OPS_OF_AN_EXECUTION = frozenset((EXECUTE, "stream.yield", *(f"stream.cmd.{name}" for name in _COMMANDS)))


class Role(Enum):
    """What a resource is to a segment."""

    INTERNAL = auto()  # It is allocated here, and nothing else uses it.
    MADE = auto()  # It is allocated here, and lives on.
    WEIGHT = auto()  # It is the value of an immutable global.
    GIVEN = auto()  # It comes from elsewhere, and may share its bytes with another such resource.


class Resource(NamedTuple):
    """A resource as the submissions capture it."""

    name: str
    type: str
    size_name: str
    role: Role


@dataclass(eq=False)
class Segment:
    """Submissions of one block, with the allocations and the joins between them."""

    members: Sequence[Op]
    commands: Sequence[Command]
    """In an order in which they may run. Their sizes are formulas of the symbols."""
    resources: Mapping[Allocation, Resource]
    symbols: Mapping[Symbol, HostValue]
    extents: frozenset[Symbol]
    """The symbols that are the extent of a tensor."""
    words: Mapping[str, Index]
    """The index that each push constant is a word of, by its name. A high word has 0."""

    @property
    def executions(self) -> list[Op]:
        return [op for op in self.members if op.name == EXECUTE]


@memoized
def segments_of(program: Program, function: Op) -> list[Segment]:
    """Returns the segments of a function. A submission that cannot be read is in none."""
    if not function.find(EXECUTE):
        return []
    return list(_Finder(program, function).segments_under(function))


class _Finder:
    def __init__(self, program: Program, function: Op) -> None:
        self._program = program
        self._formulas = SizeFormulas(program, function)
        self._names = names_of(function)
        self._weights: set[str] = set()

    def segments_under(self, owner: Op) -> Iterator[Segment]:
        for region in owner.regions:
            for block in region.blocks:
                yield from self._segments_in(block)

    def _segments_in(self, block: Block) -> Iterator[Segment]:
        for name, stated_type in block.arguments:
            self._formulas.define_opaque(name, stated_type)
            self._weights.discard(name)
        members: list[Op] = []
        for op in block.ops:
            if _is_member(op):
                members.append(op)
            elif not _is_bystander(op):
                yield from self._segment(members)
                members = []
                if op.name != EXECUTE:
                    yield from self.segments_under(op)
            self._formulas.follow(op)
            self._weights.difference_update(op.results)
            if self._loads_weight(op):
                self._weights.update(op.results)
        yield from self._segment(members)

    def _loads_weight(self, op: Op) -> bool:
        view = op.view_or_none if op.name == "util.global.load" else None
        variable = view and self._program.lookup(view.require("global"), op)
        if not view or not variable or variable.view.attribute("is_mutable") is not None:
            return False
        return any("<constant>" in stated_type for stated_type in view.result_types)

    def _segment(self, members: Sequence[Op]) -> Iterator[Segment]:
        """Yields the segment of some members, unless they submit nothing or cannot be evaluated."""
        host = self._formulas.host
        resources: dict[str, Resource] = {}
        executions = [op for op in members if op.name == EXECUTE]
        for view in (op.view for op in executions):
            for name, stated_type, size in zip(view.all("source"), view.all("source_type"), view.all("source_size")):
                if name not in resources:
                    resources[name] = Resource(name, stated_type, size, self._role_of(name, stated_type, members))
        allocations = {
            name: Allocation(as_size(host.value_named(resource.size_name)), "opaque", None)
            for name, resource in resources.items()
        }

        host.gaps.clear()
        host.machine.events.clear()
        host.values |= {name: allocation.whole for name, allocation in allocations.items()}
        for op in executions:
            host.step(op)
        submissions = [event for event in host.machine.events if isinstance(event, Submission)]
        commands = [command for each in submissions for command in each.commands if not isinstance(command, Barrier)]
        if commands and not host.gaps:
            by_allocation = {allocations[name]: resource for name, resource in resources.items()}
            known = self._formulas
            yield Segment(
                members, commands, by_allocation, dict(known.sources), frozenset(known.extents), dict(known.words)
            )

    def _role_of(self, name: str, stated_type: str, members: Sequence[Op]) -> Role:
        if name in self._weights:
            return Role.WEIGHT
        allocation = next((op for op in members if op.name == ALLOCATE and op.results[0] == name), None)
        if allocation is None:
            return Role.GIVEN
        occurrence = self._names.at(allocation.start)
        # Only members use resources between the first member and the last.
        stays_inside = occurrence is not None and all(
            allocation.start <= start < members[-1].end for start, _ in occurrence.definition.uses
        )
        return Role.INTERNAL if stays_inside and "<transient>" in stated_type else Role.MADE


def _is_bystander(op: Op) -> bool:
    chooses_an_object = op.name == "arith.select" and "!" in op.own_text()
    return op.name.startswith(_BYSTANDERS) and not chooses_an_object


def _is_member(op: Op) -> bool:
    if op.name not in _MEMBERS or op.is_generic or op.view_or_none is None or not op.results:
        return False
    if any("#" in name for name in op.results):
        return False  # A group of results cannot be defined one by one.
    return all(inner.name in _OPS_OF_AN_EXECUTION and not inner.is_generic for inner in op.walk() if inner is not op)
