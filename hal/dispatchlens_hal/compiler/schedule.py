"""Turns a kernel into stages of workgroups. Every choice comes from the structure of a nest and from the target."""

import math
from dataclasses import dataclass, field, replace

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.kernels.ir import (
    Branch,
    Buffer,
    Effect,
    Kernel,
    Loop,
    Nest,
    Repeat,
    Statement,
    Store,
    all_statements,
    counters_for,
    delinearize,
    expressions_of,
    loads_in,
)
from dispatchlens_analyses.symbolic.building import fold, substitute
from dispatchlens_analyses.symbolic.nodes import (
    UNBOUNDED,
    Index,
    Node,
    bounds,
    ceil_div,
    free_in,
    lift,
    maximum,
    minimum,
    plain,
    product,
    terms_of,
    total,
    variable,
    walk,
)
from dispatchlens_grammar.values.types import storage_bits
from dispatchlens_hal.compiler import passes, windows
from dispatchlens_hal.compiler.contraction import scheduled_contraction
from dispatchlens_hal.compiler.register_tiles import find_contraction
from dispatchlens_hal.compiler.target import Target
from dispatchlens_hal.compiler.vectorizing import VectorNest, vectorized

_WORK_PER_GROUP = 60_000
_STREAMED_ROWS = 8


@dataclass
class Stage:
    """Its workgroups may run in any order, once every earlier stage has ended."""

    workgroup: Node
    count: Index
    body: list[Statement]


@dataclass
class Schedule:
    """Temporaries that one stage uses are private to a thread; those that pass between stages are shared."""

    kernel: Kernel
    stages: list[Stage]
    is_scalar: bool
    offsets: dict[Buffer, tuple[str, Index]] = field(default_factory=dict)  # The others are on the stack.
    sizes: dict[str, Index] = field(default_factory=lambda: {"private": 0, "shared": 0})


def schedule(kernel: Kernel, target: Target) -> Schedule:
    scheduler = _Scheduler(target)
    is_serial = any(storage_bits(span.element) < 8 for span in _written(kernel.statements))
    stages: list[Stage] = []
    for statement in scheduler.statements(kernel.statements, 1 if is_serial else target.threads):
        if (
            isinstance(statement, Loop)
            and statement.is_parallel
            and not lift(statement.extent).is_data
            and not is_serial
        ):
            stages.append(Stage(statement.counter, statement.extent, statement.body))
        elif stages and stages[-1].count == 1:
            stages[-1].body.append(statement)
        else:
            stages.append(Stage(variable(1), 1, [statement]))
    result = Schedule(kernel, stages or [Stage(variable(1), 1, [])], target.is_scalar)
    _place_temporaries(result)
    return result


def _written(statements: list[Statement]) -> list[Buffer]:
    return [
        store.place.detail for each in all_statements(statements) if isinstance(each, Nest) for store in each.stores
    ]


class _Scheduler:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.flatten = passes.Flattener()

    def statements(self, statements: list[Statement], threads: int) -> list[Statement]:
        return [done for statement in statements for done in self._statement(statement, threads)]

    def _statement(self, statement: Statement, threads: int) -> list[Statement]:
        if isinstance(statement, Nest):
            nest = self._simplified(statement)
            nests = [nest] if self.target.is_scalar else passes.isolated(nest, self.flatten)
            return [done for each in nests for done in self._nest(each, threads)]
        flat = self.flatten(expressions_of(statement))
        if isinstance(statement, Effect):
            return [replace(statement, operands=flat)]
        body = self.statements(statement.body, 1)
        if isinstance(statement, Loop):
            return [replace(statement, extent=plain(flat[0]), body=body)]
        return [
            Repeat(flat[0], body)
            if isinstance(statement, Repeat)
            else Branch(flat[0], body, self.statements(statement.otherwise, 1))
        ]

    def _simplified(self, nest: Nest) -> Nest:
        nest = replace(nest.with_roots(self.flatten(nest.roots)), extents=list(map(plain, self.flatten(nest.extents))))
        if self.target.is_scalar or isinstance(nest, VectorNest):
            return nest
        return passes.collapsed(passes.split_divided(passes.without_unit_loops(nest)))

    def _finish(self, nest: Nest) -> list[Statement]:
        nest = self._simplified(nest)
        return [nest if isinstance(nest, VectorNest) else vectorized(nest, self.target)]

    def _nest(self, nest: Nest, threads: int) -> list[Statement]:
        if 0 in nest.extents:
            return []
        if not self.target.is_scalar and (found := find_contraction(nest, self.target)):
            return [scheduled_contraction(found, self.target, self._finish, threads)]
        *copies, nest = [nest] if self.target.is_scalar else windows.with_filters_repacked(nest, self.flatten)
        statements = [done for each in copies for done in self._finish(each)]
        if threads > 1 and nest.variables:
            workgroup, count, part = _shared_out(nest, threads)
            if count != 1:
                return [*statements, Loop(workgroup, count, self._on_one_thread(part), is_parallel=True)]
        return statements + self._on_one_thread(nest)

    def _on_one_thread(self, nest: Nest) -> list[Statement]:
        if not (parts := windows.jammed(self._simplified(nest), self.target)):
            return self._streamed(nest)
        return [done for part in parts if 0 not in part.extents for done in self._finish(part)]

    def _streamed(self, nest: Nest) -> list[Statement]:
        """A long sum down the columns of a wide array goes a few rows at a time, so that it reads in memory order."""
        (done,) = self._finish(nest)
        loops = [each for each in walk(expressions_of(done)) if each.op == "fold"]
        if not isinstance(done, VectorNest) or len(loops) != 1 or len(loops[0].detail.variables) != 1:
            return [done]
        (loop,), lane, width = loops, done.variables[-1], done.extents[-1]
        (length,), initial, following = loop.detail.split(loop.args)
        if (
            lane not in loop.free
            or bounds(length)[1] < 64
            or bounds(width)[1] < 4 * done.width
            or not passes.combining_op(loop)
            or free_in(length)
        ):
            return [done]
        partial = [
            Buffer("f32" if each.type in ("f16", "bf16") else each.type, (width,)).load([lane]) for each in initial
        ]
        if any(place.type != each.type for place, each in zip(partial, initial)):
            return [done]

        def rows(first: Index, count: Index, start: list[Node]) -> Nest:
            (step,) = counters_for([count])
            moved = substitute(following, {loop.detail.variables[0]: first + step})
            return Nest(
                [lane],
                [width],
                list(map(Store, partial, fold([step], [count], loop.detail.accumulators, start, moved))),
            )

        whole = length // _STREAMED_ROWS
        block = variable(whole)
        results = {each: partial[each.detail] for each in walk(done.roots) if each.op == "result"}
        body = [
            *self._finish(rows(whole * _STREAMED_ROWS, length % _STREAMED_ROWS, list(initial))),
            Loop(block, whole, self._finish(rows(block * _STREAMED_ROWS, _STREAMED_ROWS, partial))),
            *self._finish(Nest([lane], [width], passes.replaced(done, results).stores, done.origin)),
        ]
        for counter, extent in reversed(list(zip(done.variables[:-1], done.extents))):
            body = [Loop(counter, extent, body)]
        return body


def _shared_out(nest: Nest, threads: int) -> tuple[Node, Index, Nest]:
    """Cuts one loop into blocks. A workgroup gets one block, at one point of the loops outside it."""
    extents = list(nest.extents)
    if any(lift(extent).is_data for extent in extents):
        return variable(1), 1, nest
    wanted = maximum(minimum(product(extents) * passes.work_per_point(nest.roots) // _WORK_PER_GROUP, 4 * threads), 1)
    has_row_folds = any(each.op == "fold" and nest.variables[-1] not in each.free for each in walk(nest.roots))
    if has_row_folds and len(extents) == 1:
        return variable(1), 1, nest
    last = (
        len(extents)
        - 1
        - (len(extents) > 1 and (has_row_folds or not all(isinstance(each, int) for each in extents[:-1])))
    )
    cut = next((place for place in range(last) if bounds(product(extents[: place + 1]))[0] >= bounds(wanted)[1]), last)
    size = ceil_div(extents[cut], ceil_div(wanted, maximum(product(extents[:cut]), 1)))
    # Whole vectors, and whole tiles of a transpose.
    unit = 64 if cut == len(extents) - 1 and bounds(extents[cut])[1] > 256 else 16 if bounds(size)[1] > 32 else 1
    size = maximum(ceil_div(size, unit) * unit, 1)
    if isinstance(size, int) and isinstance(length := extents[cut], int):
        size = next(
            (each for each in range(size, math.ceil(size * 1.3), unit) if length % each == 0), min(size, length)
        )
    grid = [*extents[:cut], ceil_div(extents[cut], size)]
    workgroup = variable(product(grid))
    *outer, block = delinearize(workgroup, grid)
    count = size if extents[cut] % size == 0 else minimum(size, extents[cut] - block * size)
    inner = variable(count)
    part = nest.substituted(dict(zip(nest.variables, [*outer, block * size + inner])))
    return (
        workgroup,
        product(grid),
        replace(part, variables=[inner, *nest.variables[cut + 1 :]], extents=[count, *extents[cut + 1 :]]),
    )


def _ceiling(value: Index) -> Index:
    """A bound for a size that holds on every turn of the loops around it."""
    if isinstance(value, int) or not (value.free or value.is_data):
        return value
    if value.op in ("minsi", "maxsi"):
        choices = sorted(value.args, key=lambda arg: bool(arg.free or arg.is_data))
        return (
            _ceiling(plain(choices[0]))
            if value.op == "minsi"
            else maximum(*(_ceiling(plain(arg)) for arg in value.args))
        )
    if value.op == "sum":
        terms = terms_of(value).items()
        return total(
            product(map(_ceiling, factors)) * scale for factors, scale in terms if scale > 0 or not free_in(*factors)
        )
    if value.op == "floordiv" and not value.args[1].free:
        return _ceiling(plain(value.args[0])) // plain(value.args[1])
    if value.op == "variable" and value.detail.extent is not None:
        return value.detail.extent  # type: ignore[no-any-return]
    if bounds(value)[1] >= UNBOUNDED >> 32:
        raise ProgramError("the size of a tensor inside the kernel depends on its data")
    return bounds(value)[1]


def _place_temporaries(result: Schedule) -> None:
    users: dict[Buffer, set[int]] = {}
    for number, stage in enumerate(result.stages):
        for load in loads_in([each for statement in all_statements(stage.body) for each in expressions_of(statement)]):
            if load.detail.is_temporary:
                users.setdefault(load.detail, set()).add(number)
    ends: dict[int | None, Index] = {}
    for buffer, stages in users.items():
        size = buffer.bytes_of(maximum(_ceiling(product(buffer.shape)), 1))
        owner = next(iter(stages)) if len(stages) == 1 else None
        if owner is None or buffer.shape != (1,):
            result.offsets[buffer] = "shared" if owner is None else "private", ends.get(owner, 0)
            ends[owner] = ends.get(owner, 0) + ceil_div(size, 64) * 64
    for owner, end in ends.items():
        arena = "shared" if owner is None else "private"
        result.sizes[arena] = maximum(result.sizes[arena], end)
