"""Runs a chain of tasks one tile of rows at a time, so that what passes between them stays in a core's cache.

This makes one kernel of attention's two products and its softmax, and of a depthwise convolution and the next one.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dispatchlens_analyses.host.segments import Role
from dispatchlens_analyses.kernels.folds import folds_in, is_contraction, product_operands
from dispatchlens_analyses.kernels.ir import Buffer, Load, Loop, Nest, Statement, delinearize, loads_in
from dispatchlens_analyses.symbolic.nodes import Index, Variable, bounds, ceil_div, maximum, minimum, product, variable
from dispatchlens_hal.compiler.nests import with_loops
from dispatchlens_hal.compiler.target import Target
from dispatchlens_hal.graph.graphs import (
    Task,
    Tensor,
    Users,
    View,
    must_wait,
    tensor_of,
    users_by_tensor,
    with_nest_accesses,
)
from dispatchlens_hal.graph.indexing import fitted, indices_in, loops_through, nominal, order_in_memory
from dispatchlens_hal.graph.traits import is_of_weights

_LEAST_ROWS = 48  # A contraction loads, or even packs, its other factor again for each tile.
_ROW_MULTIPLE = 12  # Whole register tiles of 3, 4 or 6 rows.
_TILES_FOR_EACH_THREAD = 2


class _Member(NamedTuple):
    """A nest of a chain."""

    task: Task
    nest: Nest
    groups: Sequence[Sequence[Variable]]
    """For each shared axis, the loops that go through it. The last axis has one."""

    @property
    def counters(self) -> list[Variable]:
        return [counter for group in self.groups for counter in group]


class _Chain(NamedTuple):
    """Each member but the last writes a tensor that only the next one reads, and whose first axes are the shared."""

    members: Sequence[_Member]
    links: Sequence[View]
    shape: Sequence[Index]


def with_chains_tiled(tasks: Sequence[Task], target: Target) -> list[Task]:
    """Returns the tasks with each chain that gains from it as one parallel loop."""
    users = users_by_tensor(tasks)
    remaining = list(tasks)
    position = 0
    while position < len(remaining):
        chain = _longest_chain(remaining[position:], users, target)
        if chain:
            last = remaining.index(chain.members[-1].task)
            remaining[last] = _tiled(chain, target)
            inner = {member.task for member in chain.members}
            remaining = [task for task in remaining if task not in inner]
            users = users_by_tensor(remaining)
        else:
            position += 1
    return remaining


def _longest_chain(tasks: Sequence[Task], users: Mapping[Tensor, Users], target: Target) -> _Chain | None:
    """Returns the chain that starts at the first task, with as many shared axes as it can have."""
    first = tasks[0]
    order = _order_of(first.nest) if first.nest else None
    chains = []
    for count in range(len(order or ()) - 1, 0, -1):
        assert first.nest and order
        chain = _Chain(
            [_Member(first, first.nest, [[counter] for counter in order[:count]])],
            [],
            [first.nest.loops[each] for each in order[:count]],
        )
        while longer := _extended(chain, tasks, users):
            chain = longer
            if _gains(chain, target):
                chains.append(chain)
    return max(chains, key=lambda chain: len(chain.members), default=None)


def _order_of(nest: Nest) -> list[Variable] | None:
    view = nest.places[0].buffer
    is_own = len(nest.stores) == 1 and isinstance(view, View) and view.tensor.role is Role.INTERNAL and view.is_whole
    return order_in_memory(nest, nest.places[0]) if is_own else None


def _extended(chain: _Chain, tasks: Sequence[Task], users: Mapping[Tensor, Users]) -> _Chain | None:
    last = chain.members[-1]
    order = _order_of(last.nest)
    tensor = tensor_of(last.nest.places[0])
    count = len(chain.shape)
    if order is None or tensor is None or order[: len(last.counters)] != last.counters:
        return None
    writers, readers = users[tensor].writers, users[tensor].readers
    if len(writers) != 1 or len(readers) != 1 or readers[0].nest is None or readers[0] not in tasks:
        return None
    # All members run at the place of the last.
    own = [member.task for member in chain.members]
    passed = [task for task in tasks[: tasks.index(readers[0])] if task not in own]
    if any(must_wait(task, member) for task in passed for member in own if tasks.index(member) < tasks.index(task)):
        return None
    if any(written.hazard is read.hazard for written in readers[0].writes for task in own for read in task.reads):
        return None

    own_shape = [last.nest.loops[counter] for counter in order[len(last.counters) :]]
    link = tensor.view(last.nest.places[0].type, [*chain.shape, *own_shape])

    def is_link(access: Load) -> bool:
        return tensor_of(access) is tensor

    nest = fitted(readers[0].nest, link.shape, is_link)
    if nest is None or any(load.type != link.element for load in readers[0].accesses(tensor)):
        return None
    heads = {tuple(indices_in(link.shape, load)[:count]) for load in loads_in(nest.roots) if is_link(load)}
    groups = (
        [loops_through(index, size, nest) for index, size in zip(heads.pop(), chain.shape)] if len(heads) == 1 else []
    )
    member = _Member(readers[0], nest, list(filter(None, groups)))
    if len(member.groups) < count or len(member.groups[-1]) > 1 or len(set(member.counters)) < len(member.counters):
        return None
    return _Chain([*chain.members, member], [*chain.links, link], chain.shape)


def _rows_in_a_step(member: _Member) -> int:
    """Returns how many rows of its contraction one step of a member's last shared loop has. It is 0 for a column."""
    for loop in filter(is_contraction, folds_in(member.nest.roots)):
        factors = product_operands(loop) or ()
        moved = [factor for factor in factors if member.counters[-1] in factor.free]
        weights = [factor for factor in factors if is_of_weights(factor)]
        if any(not factor.free.isdisjoint(member.counters) for factor in weights):
            return 0
        if len(moved) == 1:
            (other,) = (factor for factor in factors if factor is not moved[0])
            rows = (moved[0].free - other.free - set(member.counters)) & member.nest.loops.keys()
            return nominal(product(member.nest.loops[counter] for counter in rows))
    return _LEAST_ROWS


def _step_bytes(chain: _Chain) -> int:
    """Returns what the links hold for one step of the last shared loop, if two are alive at a time."""
    count = len(chain.shape)
    return sum(sorted(nominal(link.bytes_of(product(link.shape[count:]))) for link in chain.links)[-2:])


def _outer_steps(chain: _Chain) -> int:
    """Returns the steps of the shared loops but the last, where a dynamic one is taken for a batch of 1."""
    return math.prod(size for size in chain.shape[:-1] if isinstance(size, int))


def _least_block(chain: _Chain) -> int | None:
    rows = min(map(_rows_in_a_step, chain.members))
    return math.ceil(_LEAST_ROWS / rows) if rows else None


def _gains(chain: _Chain, target: Target) -> bool:
    """Returns whether the links overflow the cache as they are, and fit it as tiles that are not too small."""
    cache_bytes = target.caches.l2_bytes
    least_block = _least_block(chain)
    if least_block is None or least_block > nominal(chain.shape[-1]):
        return False
    if any(member.counters[-1] not in loop.free for member in chain.members for loop in folds_in(member.nest.roots)):
        return False  # Each tile would compute that fold again.
    if len(chain.shape) == 1 and not isinstance(chain.shape[0], int) and len(chain.links[0].shape) > 2:
        return False  # The one shared axis is a batch, which is often 1.
    steps = _outer_steps(chain) * nominal(chain.shape[-1])
    # Of a weight that differs from tile to tile, such as the bias of attention, each part is read only once.
    weights = {
        load.buffer
        for member in chain.members
        for load in loads_in(member.nest.roots)
        if is_of_weights(load) and member.counters[-1] not in load.free
    }
    weight_bytes = sum(nominal(buffer.byte_length) for buffer in weights)
    is_large = steps * _step_bytes(chain) >= target.threads * cache_bytes // 2
    fits = least_block * _step_bytes(chain) + weight_bytes <= cache_bytes * 3 // 4
    return is_large and fits and steps // least_block >= _TILES_FOR_EACH_THREAD * target.threads


def _block(chain: _Chain, target: Target) -> Index:
    """Returns the steps of the last shared loop in one tile, such that the threads get equal shares."""
    least = _least_block(chain) or 1
    most = max(target.caches.l2_bytes // 4 // _step_bytes(chain), least)
    extent = chain.shape[-1]
    outer = _outer_steps(chain)
    if not isinstance(extent, int):
        parts = target.threads // math.gcd(outer, target.threads)
        tile_count = maximum(ceil_div(extent, most * parts), 1) * parts
        return minimum(maximum(ceil_div(extent, tile_count), 1), most)

    def cost(block: int) -> float:
        turns = math.ceil(outer * math.ceil(extent / block) / target.threads)
        rows = block if least < _ROW_MULTIPLE else math.ceil(block / (_ROW_MULTIPLE // 2)) * (_ROW_MULTIPLE // 2)
        return turns * (rows + least / _ROW_MULTIPLE)

    return min(range(least, min(most, extent) + 1), key=cost, default=extent)


def _tiled(chain: _Chain, target: Target) -> Task:
    block = _block(chain, target)
    extent = chain.shape[-1]
    grid = [*chain.shape[:-1], ceil_div(extent, block)]
    tile = variable(product(grid))
    *outer, number = delinearize(tile, grid)
    length = block if isinstance(extent, int) and extent % block == 0 else minimum(block, extent - number * block)
    first_row = number * block
    count = len(chain.shape)
    temporaries = {link.tensor: Buffer(link.element, (bounds(block).high, *link.shape[count:])) for link in chain.links}
    shapes = {link.tensor: link.shape for link in chain.links}

    def in_temporary(access: Load) -> Load:
        tensor = tensor_of(access)
        if tensor is None or tensor not in temporaries:
            return access
        return temporaries[tensor].load(indices_in(shapes[tensor], access)[count - 1 :])

    body: list[Statement] = []
    for member in chain.members:
        nest = with_nest_accesses(member.nest, in_temporary)
        row = variable(length)
        point: dict[Variable, Index] = {}
        for group, index in zip(member.groups, [*outer, first_row + row]):
            point |= zip(group, delinearize(index, [nest.loops[counter] for counter in group]))
        moved = nest.substituted(point)
        local = with_nest_accesses(moved, lambda access: _from_row(access, temporaries, first_row))
        loops = {each: size for each, size in nest.loops.items() if each not in point}
        body.append(with_loops(local, {row: length} | loops))
    commands = [command for member in chain.members for command in member.task.commands]
    return Task([Loop(tile, product(grid), body, is_parallel=True)], list(dict.fromkeys(commands)))


def _from_row(access: Load, temporaries: Mapping[Tensor, Buffer], first_row: Index) -> Load:
    if access.buffer not in temporaries.values():
        return access
    return access.buffer.load([access.args[0] - first_row, *access.args[1:]])
