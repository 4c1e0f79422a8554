"""Opens scalar and vector loops, and binds their counters."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dispatchlens_analyses.symbolic.nodes import Index, Node, Variable, variable
from dispatchlens_hal.compiler.emit.instructions import I32, I64, Instructions, Value
from dispatchlens_hal.compiler.emit.values import Lanes, Values


class VectorStep(NamedTuple):
    """One turn of a vector loop."""

    first: Value  # The counter in lane 0.
    mask: Value | None


@contextlib.contextmanager
def scalar_loops(
    values: Values, counters: Sequence[Variable], extents: Sequence[Index], roots: Sequence[Node]
) -> Iterator[None]:
    """Opens a loop for each counter. What the roots need of the outer loops is computed outside the inner ones."""
    code = values.code
    with contextlib.ExitStack() as opened:
        for counter, extent in zip(counters, extents):
            end = values.value(extent)
            if not isinstance(extent, int):
                # A hoisted load must not run if the loop is empty, since its buffer may be empty too.
                opened.enter_context(code.if_then(code.icmp_signed(">", end, code.index(0))))
                opened.enter_context(values.scope())
            values.hoist(roots)
            position = opened.enter_context(code.counting(code.index(0), end))
            opened.enter_context(values.scope({counter: position}))
        yield


def can_overlap(extent: Index, width: int) -> bool:
    """Returns whether a loop is surely longer than a vector, so that its last vector has room to move back."""
    return isinstance(extent, int) and extent > width


def vector_steps(values: Values, extent: Index, width: int, may_overlap: bool = False) -> Iterator[VectorStep]:
    """Opens the loop over whole vectors, and then the masked remainder. The caller emits a body in each."""
    code = values.code
    end = values.value(extent)
    if may_overlap and can_overlap(extent, width):
        with code.counting(code.index(0), end, width) as first:
            if extent % width != 0:
                first = code.intrinsic("smin", first, values.value(extent - width))
            yield VectorStep(first, mask=None)
        return

    in_whole_vectors = extent // width * width
    remainder_start = code.and_(end, code.index(-width))
    if in_whole_vectors != 0:
        with code.counting(code.index(0), remainder_start, width) as first:
            yield VectorStep(first, mask=None)
    if in_whole_vectors != extent:
        with code.if_then(code.icmp_signed("<", remainder_start, end)):
            yield VectorStep(remainder_start, first_lanes(code, code.sub(end, remainder_start), width))


def in_lanes(
    values: Values, counter: Variable, step: VectorStep, width: int
) -> contextlib.AbstractContextManager[None]:
    """Returns a scope in which the counter is a vector of `width` neighbouring values."""
    code = values.code
    lanes = Lanes(counter, variable(counter.extent), width, step.mask, varying=frozenset([counter]))
    positions = code.add(code.splat(step.first, width), code.numbers(I64, range(width)))
    return values.scope({lanes.first: step.first, counter: positions}, lanes)


def first_lanes(code: Instructions, count: Value, width: int) -> Value:
    """Returns the mask of the first `count` lanes."""
    narrow_count = code.resize(code.intrinsic("smin", count, code.index(width)), I32)
    return code.icmp_signed("<", code.numbers(I32, range(width)), code.splat(narrow_count, width))
