"""Which bytes of its bindings a kernel touches, as expressions of its push constants."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dispatchlens_analyses.kernels.ir import (
    Branch,
    Buffer,
    Kernel,
    Loop,
    Nest,
    Repeat,
    Statement,
    expressions_of,
    reads_of,
)
from dispatchlens_analyses.symbolic.building import substitute
from dispatchlens_analyses.symbolic.nodes import (
    Index,
    Node,
    bounds,
    free_in,
    lift,
    minimum,
    plain,
    product,
    stride_along,
    total,
    walk,
)


class Footprint(NamedTuple):
    """Accesses to one span. They lie in the bytes [start, end) of the binding, and `size` of those are touched."""

    span: Buffer
    is_write: bool
    start: Index
    end: Index
    size: Index
    is_exact: bool  # Whether every byte of the range is touched.


class _Box(NamedTuple):
    first: tuple[Index, ...]
    last: tuple[Index, ...]
    elements: Index


def footprints(kernel: Kernel) -> list[Footprint]:
    boxes: dict[tuple[Buffer, bool], dict[_Box, None]] = {}
    for place, is_write, extents in _accesses(kernel.statements, {}):
        if place.detail.binding is not None and place.detail is not kernel.ring:
            boxes.setdefault((place.detail, is_write), {})[_box(place, extents)] = None
    return [_footprint(span, is_write, list(found)) for (span, is_write), found in boxes.items()]


def _accesses(
    statements: Sequence[Statement], outer: dict[Node, Index]
) -> Iterator[tuple[Node, bool, dict[Node, Index]]]:
    for statement in statements:
        extents = dict(outer)
        for found in walk(expressions_of(statement)):
            if found.op == "fold":
                extents.update(zip(found.detail.variables, found.detail.split(found.args)[0]))
        if isinstance(statement, Nest):
            extents.update(zip(statement.variables, statement.extents))
            yield from ((store.place, True, extents) for store in statement.stores)
        yield from ((load, False, extents) for load in reads_of(statement))
        if isinstance(statement, Loop):
            yield from _accesses(statement.body, outer | {statement.counter: statement.extent})
        elif isinstance(statement, Branch | Repeat):
            yield from _accesses(statement.body + getattr(statement, "otherwise", []), outer)


def _points(counters: frozenset[Node], extents: dict[Node, Index]) -> Index | None:
    """How many values the counters take together, or None if that varies."""
    sizes = [extents.get(counter) for counter in counters]
    known = [size for size in sizes if size is not None and not free_in(size) and not lift(size).is_data]
    return product(known) if len(known) == len(sizes) else None


def _box(place: Node, extents: dict[Node, Index]) -> _Box:
    first, last, counts = [], [], []
    for index, size in zip(place.args, place.detail.shape):
        points = _points(index.free, extents)
        strides = [stride_along(index, counter) for counter in index.free]
        if points is None or index.is_data or any(stride is None or free_in(stride) for stride in strides):
            low: Index = 0
            high = size - 1
        else:
            is_rising = [bounds(stride or 0)[1] > 0 for stride in strides]
            ends = [
                {each: (extents[each] - 1) * (rises == is_last) for each, rises in zip(index.free, is_rising)}
                for is_last in (False, True)
            ]
            low, high = (plain(substitute([index], end)[0]) for end in ends)
        first.append(low)
        last.append(high)
        counts.append(high - low + 1 if points is None else minimum(high - low + 1, points))
    points = _points(place.free, extents)
    return _Box(tuple(first), tuple(last), product(counts) if points is None else minimum(product(counts), points))


def _footprint(span: Buffer, is_write: bool, boxes: list[_Box]) -> Footprint:
    whole = product(span.shape)
    count = minimum(total(box.elements for box in boxes), whole)
    starts, ends = [span.position(box.first) for box in boxes], [span.position(box.last) + 1 for box in boxes]
    start, end = starts[0], ends[0]
    if len(boxes) > 1:
        if all(isinstance(value, int) for value in starts + ends):
            start, end = min(bounds(each)[0] for each in starts), max(bounds(each)[0] for each in ends)
        else:
            start, end = 0, whole
        count = minimum(count, end - start)
    is_exact = len(boxes) == 1 and end - start == count
    return Footprint(
        span,
        is_write,
        span.offset + span.bytes_of(start),
        span.offset + span.bytes_of(end),
        span.bytes_of(count),
        is_exact,
    )
