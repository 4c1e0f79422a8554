"""What each SSA name in a kernel stands for, and whether that is still true.

A loaded value is not copied: it stays an expression that reads memory wherever it is used. That is wrong once the
memory has been overwritten, so every use is checked against the stores since the value's definition.
"""

import contextlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from dispatchlens_analyses.kernels.ir import Storage, loads_in
from dispatchlens_analyses.kernels.tensors import Tensor, Value
from dispatchlens_analyses.symbolic.nodes import Node
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.tree import Op


class StaleValueError(Exception):
    """A value was left to be read from memory that has been overwritten since."""

    def __init__(self, definition: Op) -> None:
        self.definition = definition


class Definition(NamedTuple):
    """The value of one SSA name, and the op that defines it."""

    value: Value
    op: Op
    writes_before: int | None
    """How many writes came before the definition. It is None for a value that is meant to see later ones."""


class Scope:
    """The names that the current op can use, and the history of uses and writes."""

    def __init__(self) -> None:
        self.uses: list[Definition] = []
        """Every use of a name so far, in order."""
        self._definitions: dict[str, Definition] = {}
        self._writes: list[Storage] = []

    def define(self, name: str, value: Value, op: Op) -> None:
        self._definitions[name] = Definition(value, op, len(self._writes))

    def define_shared(self, name: str, places: Tensor, op: Op) -> None:
        """Defines a name for places that are updated while it is in use, as the `shared_outs` of `scf.forall` are."""
        self._definitions[name] = Definition(places, op, None)

    def use(self, name: str) -> Value:
        """Returns the value of a name. Raises `StaleValueError` if it reads memory that has been overwritten."""
        definition = self._definitions.get(name)
        if definition is None:
            raise MalformedError(f"{name} is not defined")
        self._check_fresh(definition)
        self.uses.append(definition)
        return definition.value

    def peek(self, name: str) -> Value | None:
        """Returns the value of a name if it is defined, without counting that as a use."""
        definition = self._definitions.get(name)
        return None if definition is None else definition.value

    def note_writes(self, targets: Iterable[Storage]) -> None:
        self._writes += targets

    @contextlib.contextmanager
    def region(self, is_isolated: bool = False) -> Iterator[None]:
        """Forgets the names that are defined inside. An isolated region, such as a function, sees no outer names."""
        outer = self._definitions
        self._definitions = {} if is_isolated else dict(outer)
        yield
        self._definitions = outer

    @contextlib.contextmanager
    def sequential_loop(self) -> Iterator[None]:
        """Checks outer values again after a loop's body, because the next iteration uses them after its stores."""
        first_use = len(self.uses)
        writes_before = len(self._writes)
        yield
        if len(self._writes) == writes_before:
            return
        # The body's own names have been forgotten by now.
        outer_definitions = set(map(id, self._definitions.values()))
        for definition in self.uses[first_use:]:
            if id(definition) in outer_definitions:
                self._check_fresh(definition)

    def _check_fresh(self, definition: Definition) -> None:
        if definition.writes_before is None or definition.writes_before == len(self._writes):
            return
        value = definition.value
        expression = value.value if isinstance(value, Tensor) else value
        if not isinstance(expression, Node):
            return
        written = self._writes[definition.writes_before :]
        if any(load.buffer.storage in written for load in loads_in([expression])):
            raise StaleValueError(definition.op)
