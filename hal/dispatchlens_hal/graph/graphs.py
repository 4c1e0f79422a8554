"""The graph: tasks in kernel IR, in an order in which they may run, and the tensors that pass between them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from dispatchlens_analyses.host.segments import Role
from dispatchlens_analyses.host.values import Range
from dispatchlens_analyses.kernels.ir import (
    Branch,
    Buffer,
    Effect,
    Load,
    Loop,
    Nest,
    Repeat,
    Statement,
    Store,
    all_statements,
    map_statements,
    reads_of,
)
from dispatchlens_analyses.symbolic.building import rewrite
from dispatchlens_analyses.symbolic.nodes import Index, Node, plain
from dispatchlens_grammar.tree import Op

_tensor_numbers = itertools.count()


@dataclass(eq=False)
class Tensor:
    """Bytes that tasks share. The graph is free to lay out, or to drop, one that has no `home`."""

    size: Index
    role: Role = Role.INTERNAL
    home: Range | None = None
    has_disjoint_writes: bool = False
    """Whether no two tasks write the same byte, so that its writers need not wait for each other."""
    _number: int = field(default_factory=lambda: next(_tensor_numbers))
    _views: dict[object, View] = field(default_factory=dict)

    def view(
        self, element: str, shape: Sequence[Index], offset: Index = 0, strides: tuple[Index, ...] | None = None
    ) -> View:
        """Returns the one buffer that sees the tensor in this way."""
        key = (element, tuple(shape), offset, strides)
        if key not in self._views:
            self._views[key] = View(element, tuple(shape), self._number, offset, stated_strides=strides, tensor=self)
        return self._views[key]

    @property
    def hazard(self) -> Tensor | Role:
        """A key that two tensors share if they may share bytes."""
        return Role.GIVEN if self.role is Role.GIVEN else self


@dataclass(eq=False, kw_only=True)
class View(Buffer):
    """A buffer inside a tensor."""

    tensor: Tensor

    @property
    def is_whole(self) -> bool:
        """Whether it is dense, and holds all of its tensor."""
        return self.offset == 0 and not self.stated_strides and self.byte_length == self.tensor.size


def tensor_of(access: Load) -> Tensor | None:
    """Returns the tensor that an access touches, or None for a task's own constant or temporary."""
    return access.buffer.tensor if isinstance(access.buffer, View) else None


@dataclass(frozen=True, eq=False)
class Task:
    """Statements that become one kernel, and the commands whose work they do."""

    statements: Sequence[Statement]
    commands: Sequence[Op]
    """The one that does most of the work comes first."""
    is_transfer: bool = False
    """Whether it is still a fill or a copy of plain bytes."""

    @property
    def nest(self) -> Nest | None:
        """The task's nest, if that is all that it has."""
        first = self.statements[0]
        return first if isinstance(first, Nest) and len(self.statements) == 1 else None

    @functools.cached_property
    def loads(self) -> list[Load]:
        """Its reads of tensors."""
        loads = (load for statement in all_statements(self.statements) for load in reads_of(statement))
        return [load for load in dict.fromkeys(loads) if tensor_of(load)]

    @functools.cached_property
    def places(self) -> list[Load]:
        """Its writes of tensors."""
        nests = (statement for statement in all_statements(self.statements) if isinstance(statement, Nest))
        return [place for nest in nests for place in nest.places if tensor_of(place)]

    @functools.cached_property
    def reads(self) -> list[Tensor]:
        return _tensors_of(self.loads)

    @functools.cached_property
    def writes(self) -> list[Tensor]:
        return _tensors_of(self.places)

    def accesses(self, tensor: Tensor) -> list[Load]:
        """Returns its reads and writes of one tensor."""
        return [access for access in dict.fromkeys([*self.loads, *self.places]) if tensor_of(access) is tensor]


def _tensors_of(accesses: Iterable[Load]) -> list[Tensor]:
    return list(dict.fromkeys(tensor for access in accesses if (tensor := tensor_of(access))))


def must_wait(later: Task, earlier: Task) -> bool:
    """Returns whether a task's results, or those of an earlier one, depend on which of them runs first."""
    written = {tensor.hazard for tensor in earlier.writes}
    if any(tensor.hazard in written for tensor in later.reads):
        return True
    read = {tensor.hazard for tensor in earlier.reads}
    return any(
        tensor.hazard in read or (tensor.hazard in written and not tensor.has_disjoint_writes)
        for tensor in later.writes
    )


@dataclass
class Users:
    """The tasks that write a tensor and those that read it, in order."""

    writers: list[Task] = field(default_factory=list)
    readers: list[Task] = field(default_factory=list)

    @property
    def tasks(self) -> list[Task]:
        return list(dict.fromkeys([*self.writers, *self.readers]))


def users_by_tensor(tasks: Iterable[Task]) -> dict[Tensor, Users]:
    """Returns the users of each tensor, with the tensors in the order of their first use."""
    users: dict[Tensor, Users] = {}
    for task in tasks:
        for tensor in task.reads:
            users.setdefault(tensor, Users()).readers.append(task)
        for tensor in task.writes:
            users.setdefault(tensor, Users()).writers.append(task)
    return users


def with_accesses(
    statements: Sequence[Statement], read: Callable[[Load], Node], write: Callable[[Load], Node] | None = None
) -> list[Statement]:
    """Returns the statements with each load and each place replaced. Places go by `read` unless `write` is given."""

    def change(statement: Statement) -> Statement:
        if isinstance(statement, Nest):
            return with_nest_accesses(statement, read, write)
        return with_control_values(statement, lambda roots: _with_loads(roots, read))

    return map_statements(statements, change)


def with_nest_accesses(nest: Nest, read: Callable[[Load], Node], write: Callable[[Load], Node] | None = None) -> Nest:
    """Does what `with_accesses` does, for one nest."""
    places = [(write or read)(place.buffer.load(_with_loads(place.args, read))).expect(Load) for place in nest.places]
    values = _with_loads([store.value for store in nest.stores], read)
    extents = list(map(plain, _with_loads(nest.extents, read)))
    return replace(nest, extents=extents, stores=list(map(Store, places, values)))


def _with_loads(roots: Sequence[Index], read: Callable[[Load], Node]) -> list[Node]:
    return rewrite(roots, lambda _, rebuilt: read(rebuilt) if isinstance(rebuilt, Load) else rebuilt)


def with_control_values(
    statement: Loop | Branch | Repeat | Effect, values: Callable[[Sequence[Index]], list[Node]]
) -> Statement:
    """Returns a statement other than a nest, with its own expressions replaced."""
    if isinstance(statement, Effect):
        return replace(statement, operands=values(statement.operands))
    if isinstance(statement, Loop):
        return replace(statement, extent=plain(values([statement.extent])[0]))
    return replace(statement, condition=values([statement.condition])[0])
