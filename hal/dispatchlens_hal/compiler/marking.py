"""Derives a kernel that marks the elements which another kernel accesses, for accesses that are not contiguous.

The marks of a buffer go to two arrays of i32, which are further bindings. They hold the first and the last workgroup
that touched each element, counted from 1. A marking kernel runs on one thread, a workgroup after the other.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dispatchlens_analyses.kernels.elements import BOOLEAN, cast
from dispatchlens_analyses.kernels.ir import (
    Branch,
    Buffer,
    Effect,
    Kernel,
    Load,
    Loop,
    Nest,
    Repeat,
    Statement,
    Storage,
    Store,
    all_statements,
    flat_position,
    operands_of,
    reads_of,
)
from dispatchlens_analyses.symbolic.building import all_of, compare, select
from dispatchlens_analyses.symbolic.nodes import (
    INDEX,
    Index,
    Node,
    Parameter,
    Variable,
    constant,
    free_in,
    lift,
    minimum,
)
from dispatchlens_analyses.symbolic.value_nodes import Fold
from dispatchlens_grammar.values.scalars import scalar_size
from dispatchlens_grammar.values.types import storage_bits

MARK_TYPE = "i32"


class Watched(NamedTuple):
    """The reads, or the writes, of one buffer."""

    buffer: Buffer
    is_write: bool

    @property
    def element_bytes(self) -> int:
        """How many bytes one mark stands for."""
        return scalar_size(self.buffer.element)


class Marking(NamedTuple):
    """A marking kernel. Each watched buffer has two bindings, and a parameter for the count of marks in either."""

    kernel: Kernel
    count_slots: Sequence[int]
    reads_data: bool
    """Whether the marks depend on what the bindings hold."""
    does_work: bool
    """Whether it also makes the kernel's own stores, because its indices or conditions depend on them."""
    is_complete: bool
    """False if an index depends on an accumulator, so that its access has no marks."""


def stated_loops(kernel: Kernel) -> list[Loop]:
    """Returns the outermost loops whose turns the program says are independent: its workgroups, or an `scf.forall`."""
    return [statement for statement in kernel.statements if isinstance(statement, Loop) and statement.is_stated]


def watched_in(statements: Sequence[Statement]) -> list[Watched]:
    """Returns each buffer that some statements read, and each that they write."""
    watched = []
    for statement in all_statements(statements):
        watched += [Watched(load.buffer, is_write=False) for load in reads_of(statement)]
        if isinstance(statement, Nest):
            watched += [Watched(place.buffer, is_write=True) for place in statement.places]
    return list(dict.fromkeys(watched))


def marking_of(kernel: Kernel, watched: Sequence[Watched], binding_count: int, within: Loop | None = None) -> Marking:
    """Returns the marking kernel. It marks each access with its turn of the loop `within`, or else with 1."""
    marker = _Marker(kernel, watched, binding_count, within)
    statements = marker.statements(kernel.statements, does_work=False, is_marked=within is None)
    needed = {buffer.storage for buffer, is_write in watched_in(statements) if not is_write} - marker.storages
    does_work = any(is_write and buffer.storage in needed for buffer, is_write in watched_in(kernel.statements))
    if does_work:
        statements = marker.statements(kernel.statements, does_work=True, is_marked=within is None)
    marking = Kernel(statements, kernel.parameters | marker.count_parameters, origins=kernel.origins)
    return Marking(marking, list(marker.count_parameters), bool(needed), does_work, marker.is_complete)


class _Marks(NamedTuple):
    first: Buffer
    last: Buffer
    length: Node


class _Enclosure(NamedTuple):
    """The loops that enclose a subexpression, and the select conditions under which its value is used."""

    loops: tuple[tuple[Variable, Index], ...]
    conditions: tuple[Node, ...] = ()


class _Marker:
    def __init__(self, kernel: Kernel, watched: Sequence[Watched], binding_count: int, within: Loop | None) -> None:
        self.is_complete = True
        self.count_parameters: dict[int, Parameter] = {}
        self._within = within
        self._workgroup = cast(lift(within.counter + 1 if within else 1), MARK_TYPE)
        self._marks: dict[Watched, _Marks] = {}
        for number, key in enumerate(watched):
            slot = max(kernel.parameters, default=0) + 1 + number
            count = self.count_parameters[slot] = Parameter(slot)
            first, last = (Buffer(MARK_TYPE, (count,), binding_count + 2 * number + which) for which in range(2))
            self._marks[key] = _Marks(first, last, count)

    @property
    def storages(self) -> set[Storage]:
        """The memory of the marks."""
        return {buffer.storage for marks in self._marks.values() for buffer in (marks.first, marks.last)}

    def statements(self, statements: Sequence[Statement], does_work: bool, is_marked: bool) -> list[Statement]:
        """Returns the statements with their marks before each. Without work, only marks and control are left."""
        result: list[Statement] = []
        for statement in statements:
            marks = self._marks_of(statement) if is_marked and not isinstance(statement, Effect) else []
            match statement:
                case Nest():
                    result += [*marks, statement] if does_work else marks
                case Loop(counter, extent, body):
                    inner = self.statements(body, does_work, is_marked or statement is self._within)
                    result += [*marks, Loop(counter, extent, inner)] if inner else marks
                case Branch(condition, body, otherwise):
                    if_true, if_false = (self.statements(arm, does_work, is_marked) for arm in (body, otherwise))
                    result += [*marks, Branch(condition, if_true, if_false)] if if_true or if_false else marks
                case Repeat(condition, body):
                    if inner := self.statements(body, does_work, is_marked) + marks:
                        result.append(Repeat(condition, inner))
        return result

    def _marks_of(self, statement: Statement) -> list[Statement]:
        enclosure = _Enclosure(tuple(statement.loops.items()) if isinstance(statement, Nest) else ())
        accesses = [(load, False, around) for load, around in _enclosed_loads(operands_of(statement), enclosure)]
        if isinstance(statement, Nest):
            accesses += [(place, True, enclosure) for place in statement.places]
        marks = []
        for access, is_write, around in accesses:
            key = Watched(access.buffer, is_write)
            if key in self._marks:
                marks += self._mark(access, key, around)
        return marks

    def _mark(self, access: Load, key: Watched, enclosure: _Enclosure) -> list[Statement]:
        """Returns loops that mark one access. They leave out the counters that its place does not depend on."""
        buffer = key.buffer
        byte = buffer.offset + flat_position(access) * storage_bits(buffer.element) // 8
        position = lift(byte // key.element_bytes)
        if _needs_accumulator(position):
            self.is_complete = False
            return []
        first, last, count = self._marks[key]
        is_untouched = compare("eq", first.load([position]), constant(0, MARK_TYPE))
        stores = [
            Store(first.load([position]), select(is_untouched, self._workgroup, first.load([position]))),
            Store(last.load([position]), self._workgroup),
        ]
        conditions = [condition for condition in enclosure.conditions if not _needs_accumulator(condition)]
        condition = all_of([*conditions, compare("ult", position, count)])
        statement: Statement = Nest([], [], stores)
        own_writes = self._marks.get(Watched(buffer, is_write=True))
        if own_writes and not key.is_write and self._within is None:
            # Reading an element that this kernel has written is no dependency on another command.
            statement = Branch(compare("eq", own_writes.last.load([position]), constant(0, MARK_TYPE)), [statement])
        statement = Branch(condition, [statement])
        needed = free_in(condition, position)
        for counter, extent in reversed(enclosure.loops):
            if _needs_accumulator(lift(extent)):
                self.is_complete = False
                return []
            needed |= free_in(extent)
            statement = Loop(counter, extent if counter in needed else minimum(extent, 1), [statement])
        return [statement]


def _needs_accumulator(expression: Node) -> bool:
    return any(free.type != INDEX for free in expression.free)


def _enclosed_loads(roots: Sequence[Index], enclosure: _Enclosure) -> Iterator[tuple[Load, _Enclosure]]:
    """Yields each load with what encloses it. A repeat in the same loops under stricter conditions is left out."""
    seen: dict[Node, list[_Enclosure]] = {}
    pending = deque((lift(root), enclosure) for root in roots)
    while pending:
        expression, around = pending.popleft()
        earlier = seen.setdefault(expression, [])
        is_covered = any(old.loops == around.loops and set(old.conditions) <= set(around.conditions) for old in earlier)
        if is_covered or not expression.is_data:
            continue
        earlier.append(around)
        if isinstance(expression, Load):
            yield expression, around
        if expression.op == "select":
            condition, if_true, if_false = expression.args
            negation = compare("eq", condition, constant(0, BOOLEAN))
            pending.appendleft((condition, around))
            pending.append((if_true, around._replace(conditions=(*around.conditions, condition))))
            pending.append((if_false, around._replace(conditions=(*around.conditions, negation))))
        elif isinstance(expression, Fold):
            inside = around._replace(loops=(*around.loops, *expression.loops.items()))
            pending.extendleft((lift(value), around) for value in (*expression.extents, *expression.initial))
            pending.extendleft((value, inside) for value in expression.following)
        else:
            pending.extendleft((operand, around) for operand in expression.args)
