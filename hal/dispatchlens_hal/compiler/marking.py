"""Makes of a kernel one that marks the elements which it touches, for accesses that are not one run of bytes.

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
from dispatchlens_analyses.symbolic.nodes import INDEX, Index, Node, constant, free_in, lift, minimum, node
from dispatchlens_grammar.values.scalars import scalar_size
from dispatchlens_grammar.values.types import storage_bits
from dispatchlens_hal.compiler.folds import fold_parts
from dispatchlens_hal.compiler.nests import places_of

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
        watched += [Watched(load.detail, is_write=False) for load in reads_of(statement)]
        if isinstance(statement, Nest):
            watched += [Watched(store.place.detail, is_write=True) for store in statement.stores]
    return list(dict.fromkeys(watched))


def marking_of(kernel: Kernel, watched: Sequence[Watched], binding_count: int, within: Loop | None = None) -> Marking:
    """Returns the kernel that marks all accesses as those of one workgroup, or else those of one loop by its turns."""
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


class _Setting(NamedTuple):
    """The loops around a part of an expression, and the conditions under which its value matters."""

    loops: tuple[tuple[Node, Index], ...]
    conditions: tuple[Node, ...] = ()


class _Marker:
    def __init__(self, kernel: Kernel, watched: Sequence[Watched], binding_count: int, within: Loop | None) -> None:
        self.is_complete = True
        self.count_parameters: dict[int, Node] = {}
        self._within = within
        self._workgroup = cast(lift(within.counter + 1 if within else 1), MARK_TYPE)
        self._marks: dict[Watched, _Marks] = {}
        for number, key in enumerate(watched):
            slot = max(kernel.parameters, default=0) + 1 + number
            count = self.count_parameters[slot] = node("parameter", INDEX, (), slot)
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
        setting = _Setting(tuple(zip(statement.variables, statement.extents)) if isinstance(statement, Nest) else ())
        accesses = [(load, False, around) for load, around in _loads_with_settings(operands_of(statement), setting)]
        if isinstance(statement, Nest):
            accesses += [(place, True, setting) for place in places_of(statement)]
        marks = []
        for access, is_write, around in accesses:
            key = Watched(access.detail, is_write)
            if key in self._marks:
                marks += self._mark(access, key, around)
        return marks

    def _mark(self, access: Node, key: Watched, setting: _Setting) -> list[Statement]:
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
        conditions = [condition for condition in setting.conditions if not _needs_accumulator(condition)]
        condition = all_of([*conditions, compare("ult", position, count)])
        statement: Statement = Nest([], [], stores)
        own_writes = self._marks.get(Watched(buffer, is_write=True))
        if own_writes and not key.is_write and self._within is None:
            # What the kernel has written itself, it does not get from another command.
            statement = Branch(compare("eq", own_writes.last.load([position]), constant(0, MARK_TYPE)), [statement])
        statement = Branch(condition, [statement])
        needed = free_in(condition, position)
        for counter, extent in reversed(setting.loops):
            if _needs_accumulator(lift(extent)):
                self.is_complete = False
                return []
            needed |= free_in(extent)
            statement = Loop(counter, extent if counter in needed else minimum(extent, 1), [statement])
        return [statement]


def _needs_accumulator(expression: Node) -> bool:
    return any(free.type != INDEX for free in expression.free)


def _loads_with_settings(roots: Sequence[Index], setting: _Setting) -> Iterator[tuple[Node, _Setting]]:
    """Yields each load under the roots, once for each of the widest settings in which its value matters."""
    seen: dict[Node, list[_Setting]] = {}
    pending = deque((lift(root), setting) for root in roots)
    while pending:
        expression, around = pending.popleft()
        earlier = seen.setdefault(expression, [])
        is_covered = any(old.loops == around.loops and set(old.conditions) <= set(around.conditions) for old in earlier)
        if is_covered or not expression.is_data:
            continue
        earlier.append(around)
        if expression.op == "load":
            yield expression, around
        if expression.op == "select":
            condition, if_true, if_false = expression.args
            negation = compare("eq", condition, constant(0, BOOLEAN))
            pending.appendleft((condition, around))
            pending.append((if_true, around._replace(conditions=(*around.conditions, condition))))
            pending.append((if_false, around._replace(conditions=(*around.conditions, negation))))
        elif expression.op == "fold":
            parts = fold_parts(expression)
            inside = around._replace(loops=(*around.loops, *zip(parts.counters, parts.extents)))
            pending.extendleft((lift(value), around) for value in (*parts.extents, *parts.initial))
            pending.extendleft((value, inside) for value in parts.following)
        else:
            pending.extendleft((operand, around) for operand in expression.args)
