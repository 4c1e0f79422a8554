"""Collects the statements of a kernel: its stores, and the loops and branches around them."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dispatchlens_analyses.kernels.context import Context
from dispatchlens_analyses.kernels.elements import BOOLEAN, cast
from dispatchlens_analyses.kernels.ir import (
    Branch,
    Load,
    Loop,
    Nest,
    Repeat,
    Statement,
    Storage,
    Store,
    counters_for,
    loads_in,
    reads_of,
)
from dispatchlens_analyses.kernels.scope import Scope
from dispatchlens_analyses.kernels.tensors import Memory, Tensor, Value, buffer_for, indices_from, places_in, stores_of
from dispatchlens_analyses.symbolic.nodes import Index, Node, Variable, lift, variable
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.values.types import PACKED_BIT


class _Materialized(NamedTuple):
    """A tensor that is read from a temporary for now, and the expression that it had before."""

    tensor: Tensor
    variables: Sequence[Variable]
    value: Node


class StatementWriter:
    """Appends statements to the innermost open loop or branch.

    Stores of whole tensors are held back until something depends on them, so that those of one shape share a nest.
    """

    def __init__(self, context: Context, scope: Scope) -> None:
        self._context = context
        self._scope = scope
        self._body = context.kernel.statements
        self._held_back: list[Nest] = []
        self._materialized: list[_Materialized] = []

    def temporary(self, element: str, shape: Sequence[Index]) -> Tensor:
        """Returns the places of a fresh temporary buffer."""
        self._refuse_in_scalar_body("tensors cannot be stored")
        return places_in(buffer_for(element, shape), element)

    def scalar_temporary(self, element: str) -> Node:
        """Returns the place of a fresh temporary that holds one element."""
        return self.temporary(element, ()).value

    def copy_of(self, tensor: Tensor) -> Tensor:
        """Computes a tensor into a fresh temporary, and returns the places of that."""
        places = self.temporary(tensor.element, tensor.shape)
        if not tensor.is_undefined:
            self._body.append(self._copying_nest(places, tensor))
        return places

    def materialize(self, tensor: Tensor) -> None:
        """Computes a tensor once, so that every use until the end of the current block reads it from memory."""
        if isinstance(tensor.value, Load) or self._context.is_in_scalar_body:
            return
        places = self.copy_of(tensor)
        self._materialized.append(_Materialized(tensor, tensor.variables, tensor.value))
        tensor.variables = places.variables
        tensor.value = places.value

    def read(self, memory: Memory) -> Tensor:
        """Returns what a memref or a dispatch tensor holds after all stores so far."""
        places = memory.places
        if self._held_back:
            sources = {load.buffer.storage for load in loads_in([places.value])}
            if not sources.isdisjoint(_targets(self._held_back)):
                self.flush()
        value = cast(places.value, BOOLEAN) if places.element == PACKED_BIT else places.value
        return Tensor(places.shape, places.variables, value)

    def contents(self, value: Value) -> Value:
        """Returns what a memref holds. Any other value is its own contents."""
        return self.read(value) if isinstance(value, Memory) else value

    def store(self, places: Tensor, tensor: Tensor) -> None:
        """Stores a whole tensor. The store is held back until the next `flush`."""
        self._refuse_in_scalar_body("memory cannot be written")
        if places.rank != tensor.rank:
            raise MalformedError("the ranks of the value and its target differ")
        for needed, available in zip(places.shape, tensor.shape):
            self._context.require(needed, available)
        nest = self._copying_nest(places, tensor)
        if not nest.stores or tensor.is_undefined:
            return
        if not _targets([nest]).isdisjoint(_targets(self._held_back)):
            self.flush()
        self._held_back.append(nest)

    def store_now(
        self, assignments: Sequence[tuple[Node, Node]], counters: Sequence[Variable] = (), extents: Sequence[Index] = ()
    ) -> None:
        """Stores a value at each of some places together, at each point of a box, or once if there are no counters."""
        self._refuse_in_scalar_body("memory cannot be written")
        stores = [store for place, value in assignments for store in stores_of(place, value)]
        self.emit(Nest(counters, extents, stores, self._context.origin()))

    def emit(self, statement: Statement) -> None:
        """Appends a statement, after the stores that were held back."""
        self.flush()
        self._body.append(statement)
        if isinstance(statement, Nest):
            self._scope.note_writes(_targets([statement]))

    def flush(self) -> None:
        """Appends the stores that were held back. Each still sees the memory as it was before all of them."""
        if not self._held_back:
            return
        written = _targets(self._held_back)
        nests = _merged_by_shape(self._held_back)
        self._held_back = []
        for nest in nests:
            if _reads_other_places(nest, written):
                self._compute_values_first(nest)
        self._body += nests
        self._scope.note_writes(written)

    @contextlib.contextmanager
    def into(self, body: list[Statement]) -> Iterator[None]:
        """Sends the statements inside to the body of a loop or a branch, which the caller appends."""
        self.flush()
        outer_body = self._body
        outer_materialized = self._materialized
        self._body = body
        self._materialized = []
        yield
        self.flush()
        # The body may not have run, so later uses cannot count on what it computed.
        for tensor, variables, value in self._materialized:
            tensor.variables = variables
            tensor.value = value
        self._body = outer_body
        self._materialized = outer_materialized

    @contextlib.contextmanager
    def loop(self, extent: Index, is_parallel: bool = False, is_stated: bool = False) -> Iterator[Variable]:
        """Puts the statements inside in a loop, and gives its counter."""
        self._refuse_in_scalar_body("a loop over tensors cannot stand")
        loop = Loop(variable(extent), extent, [], is_parallel, is_stated)
        self._context.loops.append(loop)
        self.flush()
        iterations = contextlib.nullcontext() if is_parallel else self._scope.sequential_loop()
        with iterations, self.into(loop.body):
            yield loop.counter
        self._context.loops.pop()
        self._body.append(loop)

    @contextlib.contextmanager
    def repeat_while(self, condition: Node) -> Iterator[None]:
        """Runs the statements inside once, and again while the condition holds after them."""
        repeat = Repeat(condition, [])
        self.flush()
        with self._scope.sequential_loop(), self.into(repeat.body):
            yield
        self._body.append(repeat)

    @contextlib.contextmanager
    def when(self, condition: Node) -> Iterator[None]:
        """Runs the statements inside only if the condition holds."""
        branch = Branch(condition, [])
        with self.into(branch.body):
            yield
        self._body.append(branch)

    def _refuse_in_scalar_body(self, refusal: str) -> None:
        if self._context.is_in_scalar_body:
            raise MalformedError(f"{refusal} inside the body of another op")

    def _copying_nest(self, places: Tensor, tensor: Tensor) -> Nest:
        """Returns the nest that stores a tensor. It has no stores if the tensor is in those places already."""
        # The two shapes are equal in a valid kernel. Of each pair of sizes, prefer one that the host knows too.
        shape = [own if lift(size).is_data else size for size, own in zip(places.shape, tensor.shape)]
        counters = counters_for(shape)
        indices = indices_from(counters, shape)
        stores = stores_of(places.at(indices), tensor.at(indices))
        needed_stores = [store for store in stores if store.place is not store.value]
        return Nest(counters, shape, needed_stores, self._context.origin())

    def _compute_values_first(self, nest: Nest) -> None:
        """Computes a nest's values into temporaries, and changes the nest to store those."""
        stores = []
        for store in nest.stores:
            copy = self.copy_of(Tensor(tuple(nest.extents), nest.variables, store.value))
            stores.append(Store(store.place, copy.at(nest.variables)))
        nest.stores = stores


def _targets(nests: Sequence[Nest]) -> set[Storage]:
    return {place.buffer.storage for nest in nests for place in nest.places}


def _merged_by_shape(nests: Sequence[Nest]) -> list[Nest]:
    """Returns the first nest of each shape, with the stores of the later ones added to it."""
    merged: dict[tuple[Index, ...], Nest] = {}
    for nest in nests:
        first = merged.setdefault(tuple(nest.extents), nest)
        if first is not nest:
            renamed = nest.substituted(dict(zip(nest.variables, first.variables)))
            first.stores += renamed.stores
    return list(merged.values())


def _reads_other_places(nest: Nest, written: set[Storage]) -> bool:
    """Returns whether a point of the nest reads written memory anywhere but where that point itself stores."""
    return any(load.buffer.storage in written and load not in nest.places for load in reads_of(nest))
