"""Walks a kernel's ops and collects its statements. What each op means is in `ops/`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.kernels.ir import (
    GRID_SLOTS,
    Branch,
    Buffer,
    Effect,
    Kernel,
    Loop,
    Nest,
    Requirement,
    Statement,
    Store,
    loads_in,
    reads_of,
)
from dispatchlens_analyses.kernels.tensors import Memory, Tensor, buffer_for, places_in, stores_of
from dispatchlens_analyses.symbolic.building import build, select, summed
from dispatchlens_analyses.symbolic.nodes import (
    UNBOUNDED,
    Index,
    Node,
    bounds,
    constant,
    is_below,
    lift,
    node,
    plain,
    product,
    variable,
)
from dispatchlens_grammar.tree import Block, Op
from dispatchlens_grammar.values.attributes import as_int
from dispatchlens_grammar.values.types import Shaped, require_shaped

Lowering = Callable[["KernelBuilder", Op], Any]
LOWERINGS: dict[str, Lowering] = {}
_Function = TypeVar("_Function", bound=Lowering)
_LONGEST_FUSION = 24  # Each use of a tensor rebuilds its expression, so a longer chain of ops would take square time.
_TERMINATORS = (".yield", ".return", "scf.condition")


def lowers(*names: str) -> Callable[[_Function], _Function]:
    """Registers the meaning of ops. The function returns their result, or a list of them."""

    def register(function: _Function) -> _Function:
        LOWERINGS.update(dict.fromkeys(names, function))
        return function

    return register


class Probes(NamedTuple):
    """What to build into a kernel beside its work. Watched ops are positions in the walk of its function."""

    divisions: bool = False  # Each integer division can be told from the others.
    floats: bool = False  # So can each float op.
    watched: tuple[int, ...] = ()


class StaleValueError(Exception):
    """A value was left to be read from memory that has been overwritten since."""

    def __init__(self, definition: Op) -> None:
        self.definition = definition


class _Entry(NamedTuple):
    value: Any
    definition: Op
    writes_before: int


class KernelBuilder:
    """Stores are held back, so that those of one shape share a nest. The results of `copied` ops go to temporaries."""

    def __init__(self, function: Op, workgroup_size: Sequence[int], probes: Probes, copied: set[Op]) -> None:
        self.kernel = Kernel(origins=[function])
        self.function = self.op = function
        self.workgroup_size = workgroup_size
        self.probes = probes
        self.copied = copied
        ops = list(function.walk()) if probes.watched else []
        self.watched = {ops[place]: slot for slot, place in enumerate(probes.watched)}
        self.statements = self.kernel.statements
        self.repeats: Index = 1
        self.loops: list[tuple[Node, Index]] = []  # The counters and lengths of the loops around the current op.
        self.guard = constant(1, "i1")  # What holds in the branch of an scf.if that has become a select.
        self.is_pure = False  # Inside the body of a linalg op, where only expressions can stand.
        self.loop_indices: Sequence[Index] = ()
        self.workgroup = variable(product(self.grid))
        self._values: dict[str, _Entry] = {}
        self._pending: list[Nest] = []
        self._writes: list[object] = []
        self._fetched: list[_Entry] = []
        self._scoped: list[tuple[Tensor, Sequence[Node], Node]] = []  # Materialized only until this block ends.

    @property
    def grid(self) -> list[Node]:
        return [self.parameter(axis - GRID_SLOTS, "index") for axis in range(GRID_SLOTS)]

    def parameter(self, ordinal: int, kind: str) -> Node:
        return self.kernel.parameters.setdefault(
            ordinal + GRID_SLOTS, node("parameter", kind, (), ordinal + GRID_SLOTS)
        )

    def origin(self) -> int:
        if self.op not in self.kernel.origins:
            self.kernel.origins.append(self.op)
        return self.kernel.origins.index(self.op)

    def get(self, name: str) -> Any:
        entry = self._values.get(name)
        if entry is None:
            raise ValueError(f"{name} is not defined")
        self._check_fresh(entry)
        self._fetched.append(entry)
        return entry.value

    def field(self, name: str) -> Any:
        return self.get(self.op.view.one(name))

    def fields(self, name: str) -> list[Any]:
        return [self.get(value) for value in self.op.view.all(name)]

    def indices(self, name: str) -> list[Index]:
        """A field that holds values, numbers or both."""
        return [plain(self.get(item)) if item[0] == "%" else as_int(item) for item in self.op.view.all(name)]

    def result_type(self) -> Shaped:
        return require_shaped(next(iter(self.op.view.result_types), None))

    def shape_of(self, shaped: Shaped, field: str) -> list[Index]:
        dynamic = self.indices(field)
        if len(dynamic) != shaped.dynamic_count:
            raise ValueError(f"the dynamic sizes of {shaped} are not given")
        return [dynamic.pop(0) if size is None else size for size in shaped.shape]

    def define(self, names: Sequence[str], values: Sequence[Any], definition: Op) -> None:
        if len(names) != len(values):
            raise ValueError(f"{len(values)} values for {len(names)} names")
        for name, value in zip(names, values):
            if definition in self.copied and not self.is_pure and isinstance(value, Tensor | Node):
                value = self.copy_of(value) if isinstance(value, Tensor) else self.copy_of(Tensor((), (), value)).value
            self._values[name] = _Entry(value, definition, len(self._writes))

    def run(self, block: Block, arguments: Sequence[Any], shared: int = 0) -> list[Any]:
        """Lowers a block, and gives the operands of its terminator. The last `shared` arguments are never copied."""
        outer, owner = self.op, block.region.owner
        if len(block.region.blocks) > 1:
            raise ProgramError("a kernel with several blocks is not supported", owner)
        names = [name for name, _ in block.arguments]
        self.define(names, arguments, owner)
        for name, value in list(zip(names, arguments))[len(names) - shared :]:
            self._values[name] = _Entry(value, owner, UNBOUNDED)
        yielded: list[Any] = []
        for op in block.ops:
            self.op = op
            try:
                if op.name.endswith(_TERMINATORS):
                    yielded = self.fields("condition") + self.fields("operand")
                else:
                    self._lower(op)
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                cause = str(error) if isinstance(error, ValueError) else "its operands do not fit it"
                raise ProgramError(f"{op.name} is not understood: {cause}", op) from error
        self.op = outer
        return yielded

    def call(self, function: Op, arguments: Sequence[Any]) -> list[Any]:
        outer, self._values = self._values, {}
        results = self.run(function.regions[0].blocks[0], arguments)
        self._values = outer
        return results

    def with_effect(self, value: Node, effect: Effect) -> Node:
        """Gives the value back. Inside a linalg body the effect happens wherever the value is computed."""
        if not self.is_pure:
            self.emit(effect)
            return value
        return node(
            "effect", value.type, (value, *effect.operands, *map(lift, self.loop_indices)), (effect.name, effect.detail)
        )

    def run_pure(self, block: Block, arguments: Sequence[Any], repeats: Index) -> list[Any]:
        before, self.is_pure = self.is_pure, True
        with self.repeated(repeats):
            yielded = self.run(block, arguments)
        self.is_pure = before
        return yielded

    @contextlib.contextmanager
    def repeated(self, times: Index) -> Iterator[None]:
        """Counts the work inside this many times."""
        before, self.repeats = self.repeats, self.repeats * times
        yield
        self.repeats = before

    def count_work(self, flops: Index) -> None:
        """Work inside a linalg op's body counts for that op."""
        holders = (op for op in self.op.ancestors() if op.name.startswith(("linalg.", "iree_linalg_ext.")))
        holder = next(holders, self.op)
        flops *= self.repeats
        for counter, extent in reversed(self.loops):
            flops = summed(flops, counter, extent)
        self.kernel.work[holder] = self.kernel.work.get(holder, 0) + flops

    def checked(self, index: Index, size: Index) -> Index:
        index = index if is_below(index, size) else select(self.guard, index, 0)
        return plain(build("checked", "index", index, size, detail=self.origin()))

    def require(self, needed: Index, available: Index) -> None:
        excess = lift(needed - available)
        if bounds(excess)[1] > 0 and not excess.free and not excess.is_data:
            self.kernel.requirements.append(Requirement(needed, available, self.op))

    def temporary(self, element: str, shape: Sequence[Index]) -> Tensor:
        if self.is_pure:
            raise ValueError("tensors cannot be stored inside the body of another op")
        return places_in(buffer_for(element, shape), element)

    def copy_of(self, tensor: Tensor) -> Tensor:
        places = self.temporary(tensor.element, tensor.shape)
        if not tensor.is_undefined:
            self.statements.append(self._nest([(places, tensor)]))
        return places

    def destination(self, tensor: Tensor) -> Tensor:
        """Places that hold the tensor and may be overwritten: its own, where nothing else needs them."""
        buffers = [load.detail for load in loads_in([tensor.value])]
        if len(buffers) == 1 and not self.copied and (buffers[0].is_temporary or self._is_stored_to(buffers[0])):
            own = places_in(buffers[0], buffers[0].element)
            if own.shape == tensor.shape and own.at(tensor.variables) is tensor.at(tensor.variables):
                return own
        return self.copy_of(tensor)

    def materialize(self, tensor: Tensor) -> None:
        """Computes a tensor once, so that this and every later use reads it from memory."""
        if tensor.value.op != "load" and not self.is_pure:
            places = self.copy_of(tensor)
            self._scoped.append((tensor, tensor.variables, tensor.value))
            tensor.variables, tensor.value = places.variables, places.value

    def store(self, places: Tensor, tensor: Tensor) -> None:
        if self.is_pure:
            raise ValueError("memory cannot be written inside the body of another op")
        if len(places.shape) != len(tensor.shape):
            raise ValueError("the ranks of the value and its target differ")
        for needed, available in zip(places.shape, tensor.shape):
            self.require(needed, available)
        nest = self._nest([(places, tensor)])
        if nest.stores and not tensor.is_undefined:
            if _targets([nest]) & _targets(self._pending):
                self.flush()
            self._pending.append(nest)

    def store_now(
        self, pairs: Sequence[tuple[Node, Node]], counters: Sequence[Node] = (), extents: Sequence[Index] = ()
    ) -> None:
        """Stores (place, value) pairs together, at each point of the counters' ranges."""
        stores = [store for place, value in pairs for store in stores_of(place, value)]
        self.emit(Nest(counters, extents or [counter.detail.extent for counter in counters], stores, self.origin()))

    def emit(self, statement: Statement) -> None:
        self.flush()
        self.statements.append(statement)
        if isinstance(statement, Nest):
            self._writes += _targets([statement])

    def before_reading(self, memory: Memory) -> None:
        if {load.detail.storage for load in loads_in([memory.places.value])} & _targets(self._pending):
            self.flush()

    def flush(self) -> None:
        """Emits the stores that were held back. Each still sees the memory as it was before all of them."""
        groups: dict[tuple[Index, ...], Nest] = {}
        for nest in self._pending:
            first = groups.setdefault(tuple(nest.extents), nest)
            if first is not nest:
                first.stores += nest.substituted(dict(zip(nest.variables, first.variables))).stores
        written, self._pending = _targets(self._pending), []
        for nest in groups.values():
            own = {store.place for store in nest.stores}
            if any(load.detail.storage in written and load not in own for load in reads_of(nest)):
                values = (Tensor(tuple(nest.extents), nest.variables, store.value) for store in nest.stores)
                copies = [self.copy_of(value).at(nest.variables) for value in values]
                nest.stores = [Store(store.place, copy) for store, copy in zip(nest.stores, copies)]
        self.statements += groups.values()
        self._writes += written

    @contextlib.contextmanager
    def nested(self, body: list[Statement], is_loop: bool = False) -> Iterator[None]:
        self.flush()
        outer, self.statements = self.statements, body
        scoped, self._scoped = self._scoped, []
        writes, fetched, defined = len(self._writes), len(self._fetched), set(map(id, self._values.values()))
        yield
        self.flush()
        for tensor, variables, value in self._scoped:
            tensor.variables, tensor.value = variables, value
        # The next iteration reads what came from outside the loop after this one's stores.
        for entry in self._fetched[fetched:] if is_loop and len(self._writes) > writes else ():
            if id(entry) in defined:
                self._check_fresh(entry)
        self.statements, self._scoped = outer, scoped

    @contextlib.contextmanager
    def loop(self, extent: Index, is_parallel: bool = False) -> Iterator[Node]:
        statement = Loop(variable(extent), extent, [], is_parallel)
        self.loops.append((statement.counter, extent))
        with self.nested(statement.body, is_loop=not is_parallel):
            yield statement.counter
        self.loops.pop()
        self.statements.append(statement)

    @contextlib.contextmanager
    def when(self, condition: Node) -> Iterator[None]:
        statement = Branch(condition, [])
        with self.nested(statement.body):
            yield
        self.statements.append(statement)

    def _lower(self, op: Op) -> None:
        lowering = LOWERINGS.get(op.name)
        if lowering is None:
            raise ProgramError(f"{op.name} is not supported in a kernel", op)
        fetched = len(self._fetched)
        result = lowering(self, op)
        values = [] if result is None else result if isinstance(result, list) else [result]
        values = [lift(value) if isinstance(value, int) else value for value in values]
        if op in self.watched:
            values[0] = self._watch(values[0], self.watched[op])
        operands = (entry.value for entry in self._fetched[fetched:] if isinstance(entry.value, Tensor))
        fused = 1 + max((each.fused_ops for each in operands if each.value.op != "load"), default=0)
        for tensor in (each for each in values if isinstance(each, Tensor)):
            tensor.fused_ops = fused
            if fused > _LONGEST_FUSION:
                self.materialize(tensor)
        self.define(op.results, values[: len(op.results)], op)

    def _is_stored_to(self, buffer: Buffer) -> bool:
        """Whether a result of the current op goes straight into this part of a binding."""
        for later in self.op.parent.children() if self.op.parent else ():
            if later.name.endswith(("tensor.store", "store_to_buffer")) and later.view.one("source") in self.op.results:
                entry = self._values.get(later.view.one("target"))
                if entry and isinstance(entry.value, Memory) and entry.value.places.value.detail is buffer:
                    return True
        return False

    def _watch(self, value: Any, slot: int) -> Any:
        if isinstance(value, Tensor):
            watched = node("watch", value.element, (value.value, *value.variables), slot)
            return self.copy_of(Tensor(value.shape, value.variables, watched))
        if not isinstance(value, Node) or value.op == "complex":
            raise ValueError("only real numbers and tensors of them can be watched")
        # The indices keep it from being computed once for several points.
        return node("watch", value.type, (value, *map(lift, self.loop_indices)), slot)

    def _nest(self, pairs: Sequence[tuple[Tensor, Tensor]]) -> Nest:
        shape = pairs[0][0].shape
        counters = [variable(size) for size in shape]
        at = [0 if size == 1 else counter for size, counter in zip(shape, counters)]
        stores = [store for places, tensor in pairs for store in stores_of(places.at(at), tensor.at(at))]
        return Nest(counters, shape, [store for store in stores if store.place is not store.value], self.origin())

    def _check_fresh(self, entry: _Entry) -> None:
        if entry.writes_before < len(self._writes) and isinstance(entry.value, Tensor | Node):
            value = entry.value.value if isinstance(entry.value, Tensor) else entry.value
            written = self._writes[entry.writes_before :]
            if any(load.detail.storage in written for load in loads_in([value])):
                raise StaleValueError(entry.definition)


def _targets(nests: Sequence[Nest]) -> set[object]:
    return {store.place.detail.storage for nest in nests for store in nest.stores}
