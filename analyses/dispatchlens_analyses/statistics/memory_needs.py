"""The memory that a call and the loading of a module need, and the largest sizes that fit in a budget."""

import itertools
from bisect import bisect_left
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from dispatchlens_analyses.effects.allowed_sizes import ALL_SIZES, AllowedSizes, dynamic_sizes_in
from dispatchlens_analyses.effects.gaps import missed_memory
from dispatchlens_analyses.effects.held_memory import held_allocations
from dispatchlens_analyses.effects.peaks import peaks_of
from dispatchlens_analyses.host.commands import Allocated
from dispatchlens_analyses.host.dry_runs import DryRun, dry_run
from dispatchlens_analyses.host.ssa_values import range_of
from dispatchlens_analyses.host.values import Allocation, Range, opaque_range
from dispatchlens_analyses.model.functions import argument_types_of, function_name
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.statistics.counts import UNSCHEDULED_PHASES
from dispatchlens_analyses.statistics.figures import Explained, FigureOf, figure_fields
from dispatchlens_analyses.symbolic.nodes import (
    Index,
    Node,
    Symbol,
    Unknown,
    bounds,
    is_unknown,
    maximum,
    total,
    unknown,
)
from dispatchlens_analyses.symbolic.sizes import evaluate, number_or_none
from dispatchlens_analyses.units import byte_size
from dispatchlens_grammar.memoizing import memoized

# The types of arguments and results that hold a tensor's bytes.
_BUFFER_TYPES = ("tensor<", "!hal.buffer", "!stream.resource", "!torch.", "memref<")


class MemoryNeeds(Explained, frozen=True, kw_only=True):
    """The bytes that a device must have for a call."""

    weights: int | None
    """The constants and parameters that stay loaded."""
    state: int | None
    """The globals that calls change, such as a cache of keys and values."""
    inputs: int | None
    """The arguments."""
    results: int | None
    """The results that the call allocates."""
    transients: int | None
    """The most that the call holds at once beside those."""
    call: int | None
    """The sum of those five."""
    load_peak: int | None
    """The most that is held at once while the module loads. A weight that is repacked is there twice."""
    load_weights: int | None
    """The part of that peak that stays loaded as weights. The state is a part of it too."""
    load_transients: int | None
    """The part of that peak that is freed once the module is loaded, such as the first form of a repacked weight."""

    weights_figure = FigureOf("weights")
    state_figure = FigureOf("state")
    inputs_figure = FigureOf("inputs")
    results_figure = FigureOf("results")
    transients_figure = FigureOf("transients")
    call_figure = FigureOf("call")
    load_peak_figure = FigureOf("load_peak")
    load_weights_figure = FigureOf("load_weights")
    load_transients_figure = FigureOf("load_transients")


class MemoryFit(Struct, frozen=True, kw_only=True):
    """How large the dynamic sizes of a function may be within a budget."""

    function: str
    """The function."""
    budget: int
    """The bytes that are available."""
    fits: bool | None
    """Whether the module loads, and a call fits at the smallest sizes."""
    symbols: list[str]
    """The dynamic sizes that the memory depends on. They are equal, as far as the program allows that."""
    largest_size: int | None
    """The largest value of those at which a call fits."""
    sizes: dict[str, int]
    """The value of each of them there. It keeps the promises of the program's `util.assume.int` ops."""
    is_largest_allowed: bool
    """Whether the program allows no larger sizes, so that the budget is not what limits them."""
    bytes: int | None
    """What a call needs at that size, or else at the smallest."""
    reason: str | None
    """Why it does not fit, or why that is not known."""


class CallNeeds(NamedTuple):
    """The figures of `MemoryNeeds`, as numbers or expressions."""

    weights: Index
    state: Index
    inputs: Index
    results: Index
    transients: Index
    load_peak: Index

    @property
    def call(self) -> Index:
        return total((self.weights, self.state, self.inputs, self.results, self.transients))


def needs_of(program: Program, run: DryRun) -> CallNeeds:
    """Returns what the call of a dry run needs."""
    weights, state, load_peak = _loaded(program)
    allocated = {event.allocation for event in run.events if isinstance(event, Allocated)}
    returned = dict.fromkeys(held.placed.allocation for held in returned_buffers(run))
    results = _size_of(allocation for allocation in returned if allocation in allocated or allocation.kind == "opaque")
    used = (bound.range.allocation for command in run.commands for bound in command.ranges)
    # Before scheduling, a function names its constants itself.
    own_constants = [allocation for allocation in used if allocation.contents and allocation not in allocated]
    missed_constants = missed_memory(run) if program.phase in ("input", *UNSCHEDULED_PHASES) else 0
    return CallNeeds(
        weights=missed_constants + _size_of([*weights, *(each for each in own_constants if each not in state)]),
        state=_size_of(state),
        inputs=_input_bytes(run),
        results=results,
        transients=_without_results(peaks_of(run).overall, results),
        load_peak=load_peak,
    )


def returned_buffers(run: DryRun) -> list[Range]:
    """Returns the bytes of a call's results. One that the dry run could not follow is opaque, and of unknown size."""
    if run.failure:
        return [opaque_range(unknown(run.failure.message))]
    view = run.function.view_or_none
    buffers = []
    for result, result_type in itertools.zip_longest(run.results, view.signature.results if view else ()):
        if held := range_of(result):
            buffers.append(held)
        elif isinstance(result, Node) and (result_type or "").startswith(_BUFFER_TYPES):
            buffers.append(opaque_range(result))
    return buffers


def _input_bytes(run: DryRun) -> Index:
    buffer_count = sum(stated.startswith(_BUFFER_TYPES) for stated in argument_types_of(run.function))
    return _size_of(run.inputs) if len(run.inputs) >= buffer_count else unknown("the size of an input is not stated")


def _without_results(peak: Index, results: Index) -> Index:
    """Returns the part of a peak that is not results. An opaque result may be memory from before the call."""
    rest = peak - results
    return 0 if bounds(rest).high < 0 and not is_unknown(rest) else rest


def memory_needs(program: Program, run: DryRun) -> MemoryNeeds:
    """Returns what the call of a dry run needs, as a result."""
    needs = needs_of(program, run)
    load_weights = _size_of(_loaded(program).weights)
    load_transients = needs.load_peak - load_weights - needs.state
    return MemoryNeeds(
        **figure_fields(**needs._asdict(), call=needs.call, load_weights=load_weights, load_transients=load_transients)
    )


def memory_fit(program: Program, run: DryRun, budget: int) -> MemoryFit:
    """Returns the largest size at which a call fits. Memory is taken to grow with the sizes."""
    needs = needs_of(program, run)
    symbols = dynamic_sizes_in([needs.call])
    allowed = AllowedSizes(run.promises)

    def sizes_up_to(limit: int) -> dict[Symbol, int]:
        return {symbol: allowed.nearest(symbol, limit) for symbol in symbols}

    def is_too_large(limit: int) -> bool:
        sizes = sizes_up_to(limit)
        return allowed.exceeds_a_limit(sizes) or bounds(evaluate(needs.call, sizes)).high > budget

    fits, reason = _verdict(evaluate(needs.call, sizes_up_to(1)), needs.load_peak, budget)
    limit = max(bisect_left(ALL_SIZES, True, key=is_too_large), 1) if fits else 1
    sizes = sizes_up_to(limit)
    is_largest_allowed = limit == len(ALL_SIZES) or allowed.exceeds_a_limit(sizes_up_to(limit + 1))
    return MemoryFit(
        function=function_name(run.function),
        budget=budget,
        fits=fits,
        symbols=[symbol.name for symbol in symbols],
        largest_size=max(sizes.values()) if fits and sizes else None,
        sizes={symbol.name: size for symbol, size in sizes.items()} if fits else {},
        is_largest_allowed=bool(fits and sizes) and is_largest_allowed,
        bytes=number_or_none(evaluate(needs.call, sizes)),
        reason=reason,
    )


def _verdict(least_call: Index, load_peak: Index, budget: int) -> tuple[bool | None, str | None]:
    for doing, size in (("loading the module", load_peak), ("a call", least_call)):
        if isinstance(size, Node):
            return None, f"what {doing} needs is not known: {size.expect(Unknown).reason}"
        if size > budget:
            return False, f"{doing} needs at least {byte_size(size)}"
    return True, None


class _Loaded(NamedTuple):
    weights: list[Allocation]
    state: list[Allocation]
    peak: Index


@memoized
def _loaded(program: Program) -> _Loaded:
    state = held_allocations(program, "variable")
    weights = [allocation for allocation in held_allocations(program, "constant") if allocation not in state]
    return _Loaded(weights, state, _load_peak(program, {*weights, *state}))


def _load_peak(program: Program, kept: set[Allocation]) -> Index:
    """Returns the most that the initializers hold. What no global keeps is freed when its initializer ends."""
    runs = [dry_run(program, initializer) for initializer in program.initializers]
    allocated = [{event.allocation for event in run.events if isinstance(event, Allocated)} for run in runs]
    held = _size_of(kept.difference(*allocated))
    peak = held
    for run, allocations in zip(runs, allocated):
        peak = maximum(peak, held + peaks_of(run).overall)
        held += _size_of(allocations & kept)
    return peak


def _size_of(allocations: Iterable[Allocation]) -> Index:
    return total(allocation.size for allocation in dict.fromkeys(allocations))
