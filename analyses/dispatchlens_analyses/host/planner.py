"""Gives tensor values their places in memory, and their commands the barriers that they need."""

from collections.abc import Collection, Sequence

from dispatchlens_analyses.host.commands import (
    Allocated,
    Barrier,
    BoundRange,
    Command,
    Copy,
    Event,
    Released,
    Submission,
)
from dispatchlens_analyses.host.values import Allocation, Range
from dispatchlens_analyses.symbolic.nodes import Index, bounds, ceil_div, is_unknown

ALIGNMENT = 64


def may_overlap(first: Range, second: Range) -> bool:
    if first.allocation is not second.allocation or first.length == 0 or second.length == 0:
        return False
    gaps = second.offset - (first.offset + first.length), first.offset - (second.offset + second.length)
    return all(bounds(gap)[0] < 0 for gap in gaps)


def is_hazard(first: BoundRange, second: BoundRange) -> bool:
    return (first.access != "ro" or second.access != "ro") and may_overlap(first.range.placed, second.range.placed)


def plan(commands: Sequence[Command], fresh: Sequence[Allocation], live: Collection[Allocation]) -> list[Event]:
    """`fresh` are the tensors that the commands make, and `live` all that are needed afterwards."""
    commands = _without_needless_clones(commands, live)
    kept = {each.whole.placed.allocation for each in live}
    lifetimes: dict[Allocation, list[int]] = {}
    for position, command in enumerate(commands):
        for bound in command.ranges:
            lifetimes.setdefault(bound.range.placed.allocation, [position, position])[1] = position
    outputs = [each for each in fresh if each in kept]
    transients = {each: lifetimes[each] for each in fresh if each not in kept and each in lifetimes}
    for output in outputs:
        output.kind = "output"
    slabs = [_packed(transients)] if transients else []
    submissions = [Submission(commands[0].op, _with_barriers(commands))] if commands else []
    return [*map(Allocated, outputs + slabs), *submissions, *map(Released, slabs)]


def _without_needless_clones(commands: Sequence[Command], live: Collection[Allocation]) -> list[Command]:
    """A copy of a whole tensor that nothing reads later takes that tensor's place instead."""
    last_use = {bound.range.allocation: command for command in commands for bound in command.ranges}
    kept, written = [], set()
    for command in commands:
        if isinstance(command, Copy):
            source, target = command.source.allocation, command.target.allocation
            is_whole = command.source == source.whole and command.target == target.whole and target not in written
            is_dead = source.kind == target.kind == "tensor" and last_use[source] is command and source not in live
            if is_whole and is_dead and command.times == 1:
                target.home = command.source
                written.add(target)
                continue
        written.update(bound.range.allocation for bound in command.ranges)
        kept.append(command)
    return kept


def _packed(lifetimes: dict[Allocation, list[int]]) -> Allocation:
    """Static sizes go first, largest first, at the lowest free offset. Dynamic ones share slots of equal size."""
    slab = Allocation(0, "transient", next(iter(lifetimes)).op)
    sizes = {each: ceil_div(each.size, ALIGNMENT) * ALIGNMENT for each in lifetimes}
    static = {each: size for each, size in sizes.items() if isinstance(size, int)}
    placed: list[tuple[int, int, int, int]] = []
    for tensor in sorted(static, key=lambda each: -static[each]):
        (first, last), offset = lifetimes[tensor], 0
        for start, end in sorted((start, end) for start, end, born, died in placed if born <= last and first <= died):
            if offset + static[tensor] <= start:
                break
            offset = max(offset, end)
        placed.append((offset, offset + static[tensor], first, last))
        tensor.home = Range(slab, offset, tensor.size)
    slab.size = max((end for _, end, _, _ in placed), default=0)
    slots: dict[tuple[Index, Index], int] = {}
    for tensor in sorted((each for each in sizes if each not in static), key=lambda each: lifetimes[each]):
        size, (first, last) = sizes[tensor], lifetimes[tensor]
        free = (slot for slot, died in slots.items() if slot[1] is size and died < first and not is_unknown(size))
        slot = next(free, None)
        if slot is None:
            slot, slab.size = (slab.size, size), slab.size + size
        slots[slot], tensor.home = last, Range(slab, slot[0], tensor.size)
    return slab


def _touched(bound: BoundRange) -> BoundRange:
    """A range that leaves its tensor is a fault. It is ordered as the whole tensor, which holds once it is mended."""
    place = bound.range
    is_outside = bounds(place.offset + place.length - place.allocation.size)[0] > 0
    return BoundRange(place.allocation.whole, bound.access) if is_outside else bound


def _with_barriers(commands: Sequence[Command]) -> list[Command]:
    ordered: list[Command] = []
    since_barrier: list[BoundRange] = []
    for command in commands:
        touched = list(map(_touched, command.ranges))
        if any(is_hazard(earlier, bound) for bound in touched for earlier in since_barrier):
            ordered.append(Barrier(command.op, command.times))
            since_barrier = []
        since_barrier += touched
        ordered.append(command)
    return ordered
