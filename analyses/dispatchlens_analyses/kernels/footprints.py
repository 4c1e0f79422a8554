"""Which bytes of its bindings a kernel touches, as expressions of its push constants."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dispatchlens_analyses.kernels.ir import (
    Branch,
    Buffer,
    Kernel,
    Load,
    Loop,
    Nest,
    Repeat,
    Statement,
    all_expressions,
    always_needed,
    expressions_of,
    flat_position,
    loads_in,
    operands_of,
    reads_of,
)
from dispatchlens_analyses.symbolic.building import substitute
from dispatchlens_analyses.symbolic.nodes import (
    Index,
    Node,
    Variable,
    bounds,
    free_in,
    lift,
    minimum,
    nodes_in,
    plain,
    product,
    stride_along,
    total,
    walk,
)
from dispatchlens_analyses.symbolic.value_nodes import Fold
from dispatchlens_grammar.values.types import is_float

_Extents = dict[Variable, Index]
"""The length of the loop of each counter."""


class Footprint(NamedTuple):
    """The reads, or the writes, of one span. They lie in the bytes `[start, end)` of the binding."""

    span: Buffer
    is_write: bool
    start: Index
    end: Index
    size: Index
    """How many bytes of the range are touched."""
    is_exact: bool
    """Whether it is certain that every byte of the range is touched."""
    corners: tuple[tuple[Index, ...], tuple[Index, ...]] | None
    """The first and the last element of the one box that all accesses stay in, if they share one."""


class _Access(NamedTuple):
    """One load or store in the IR, with the loops around it."""

    place: Load
    is_write: bool
    extents: _Extents
    is_sure: bool
    """Whether it happens on every turn of those loops, whatever the conditions are."""


class _Interval(NamedTuple):
    """The least and the greatest value of an index."""

    first: Index
    last: Index


class _Box(NamedTuple):
    """The corners of the box that an access stays in, and how many of its elements the access touches."""

    first: tuple[Index, ...]
    last: tuple[Index, ...]
    element_count: Index


def footprints(kernel: Kernel) -> list[Footprint]:
    """Returns a footprint for each span that the kernel reads, and one for each that it writes."""
    by_span: dict[tuple[Buffer, bool], list[_Access]] = {}
    for access in _accesses(kernel.statements, {}, is_sure=True):
        buffer = access.place.buffer
        if buffer.binding is not None and buffer is not kernel.ring:
            by_span.setdefault((buffer, access.is_write), []).append(access)
    return [_footprint(span, is_write, accesses) for (span, is_write), accesses in by_span.items()]


def _accesses(statements: Sequence[Statement], outer_extents: _Extents, is_sure: bool) -> Iterator[_Access]:
    for statement in statements:
        extents = outer_extents | _extents_within(statement)
        if isinstance(statement, Nest):
            for store in statement.stores:
                yield _Access(store.place, is_write=True, extents=extents, is_sure=is_sure)
        needed = always_needed(operands_of(statement))
        for load in reads_of(statement):
            yield _Access(load, is_write=False, extents=extents, is_sure=is_sure and load in needed)
        if isinstance(statement, Loop):
            yield from _accesses(statement.body, outer_extents | {statement.counter: statement.extent}, is_sure)
        elif isinstance(statement, Branch):
            yield from _accesses(statement.body + statement.otherwise, outer_extents, is_sure=False)
        elif isinstance(statement, Repeat):
            yield from _accesses(statement.body, outer_extents, is_sure)


def _extents_within(statement: Statement) -> _Extents:
    """Returns the loops that a statement's own expressions are in: its folds, and those of a nest."""
    extents: _Extents = {}
    for loop in nodes_in(expressions_of(statement), Fold):
        extents |= loop.loops
    if isinstance(statement, Nest):
        extents |= statement.loops
    return extents


def _point_count(counters: frozenset[Variable], extents: _Extents) -> Index | None:
    """Returns how many values the counters take together, or None if that varies while the kernel runs."""
    sizes = []
    for counter in counters:
        size = extents.get(counter)
        if size is None or free_in(size) or lift(size).is_data:
            return None
        sizes.append(size)
    return product(sizes)


def _at_most(count: Index, limit: Index | None) -> Index:
    return count if limit is None else minimum(count, limit)


def _box_of(access: _Access) -> _Box:
    place = access.place
    intervals = []
    counts = []
    for index, size in zip(place.args, place.buffer.shape):
        point_count = _point_count(index.free, access.extents)
        interval = None if point_count is None else _affine_interval(index, access.extents)
        if interval is None:
            interval = _Interval(0, size - 1)
        intervals.append(interval)
        counts.append(_at_most(interval.last - interval.first + 1, point_count))
    return _Box(
        first=tuple(interval.first for interval in intervals),
        last=tuple(interval.last for interval in intervals),
        element_count=_at_most(product(counts), _point_count(place.free, access.extents)),
    )


def _affine_interval(index: Node, extents: _Extents) -> _Interval | None:
    """Returns the values of an index that moves by a fixed stride with each counter, and None for any other index."""
    if index.is_data:
        return None
    counters_at_first: dict[Variable, Index] = {}
    counters_at_last: dict[Variable, Index] = {}
    for counter in index.free:
        stride = stride_along(index, counter)
        if stride is None or free_in(stride):
            return None
        final_step = extents[counter] - 1
        _, greatest_stride = bounds(stride)
        is_rising = greatest_stride > 0
        counters_at_first[counter] = 0 if is_rising else final_step
        counters_at_last[counter] = final_step if is_rising else 0
    (first,) = substitute([index], counters_at_first)
    (last,) = substitute([index], counters_at_last)
    return _Interval(plain(first), plain(last))


def _footprint(span: Buffer, is_write: bool, accesses: Sequence[_Access]) -> Footprint:
    distinct_boxes = list(dict.fromkeys(map(_box_of, accesses)))
    touched = minimum(total(box.element_count for box in distinct_boxes), product(span.shape))
    start, end = _enclosing_range(span, distinct_boxes)
    if len(distinct_boxes) > 1:
        # The boxes may overlap.
        touched = minimum(touched, end - start)
    return Footprint(
        span=span,
        is_write=is_write,
        start=span.offset + span.bytes_of(start),
        end=span.offset + span.bytes_of(end),
        size=span.bytes_of(touched),
        is_exact=any(access.is_sure and _run_length(access) == end - start for access in accesses),
        corners=(distinct_boxes[0].first, distinct_boxes[0].last) if len(distinct_boxes) == 1 else None,
    )


def _run_length(access: _Access) -> Index | None:
    """Returns how many neighbouring elements an access touches, or None unless it is sure to leave no gap."""
    position = lift(flat_position(access.place))
    if position.is_data or _point_count(position.free, access.extents) is None:
        return None
    strides: dict[Variable, Index] = {}
    for counter in position.free:
        stride = stride_along(position, counter)
        if stride is None or free_in(stride):
            return None
        strides[counter] = stride if bounds(stride).high > 0 else stride * -1

    # A counter lengthens the run if its stride reaches no further than the run does so far.
    length: Index = 1
    while strides:
        counter_within = next((counter for counter in strides if bounds(length - strides[counter]).low >= 0), None)
        if counter_within is None:
            return None
        length += strides.pop(counter_within) * (access.extents[counter_within] - 1)
    return length


def _enclosing_range(span: Buffer, boxes: Sequence[_Box]) -> tuple[Index, Index]:
    """Returns the start and the end, in elements, of a range of the span that holds all the boxes."""
    starts = [span.position(box.first) for box in boxes]
    ends = [span.position(box.last) + 1 for box in boxes]
    if len(boxes) == 1:
        return starts[0], ends[0]
    static_starts = [start for start in starts if isinstance(start, int)]
    static_ends = [end for end in ends if isinstance(end, int)]
    if len(static_starts) == len(static_ends) == len(boxes):
        return min(static_starts), max(static_ends)
    return 0, product(span.shape)


def element_as_used(kernel: Kernel, span: Buffer) -> str:
    """Returns the float type that a kernel takes a span's integers for, if it does, or else the span's own type.

    IREE has no buffer views of 4-bit floats, so they come as bytes.
    """
    if is_float(span.element):
        return span.element
    for expression in walk(all_expressions(kernel.statements)):
        if expression.op == "bitcast" and is_float(expression.type):
            loads = loads_in([expression])
            if [load.buffer for load in loads] == [span]:
                return expression.type
    return span.element
