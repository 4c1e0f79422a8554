"""Fuses tasks, by putting a producer's formula in the place of each load of its tensor."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dispatchlens_analyses.host.segments import Role
from dispatchlens_analyses.kernels.folds import folds_in, is_contraction
from dispatchlens_analyses.kernels.ir import Load, Nest, loads_in
from dispatchlens_analyses.symbolic.building import substitute
from dispatchlens_analyses.symbolic.nodes import Index, Node, Variable, product, walk
from dispatchlens_grammar.values.types import storage_bits
from dispatchlens_hal.graph.graphs import Task, Tensor, View, tensor_of, users_by_tensor, with_nest_accesses
from dispatchlens_hal.graph.indexing import fitted, indices_in, nominal, order_in_memory, with_loops_in_order
from dispatchlens_hal.graph.traits import (
    Read,
    heavy_folds,
    is_heavy,
    is_of_weights,
    reads_in,
    reuse_extents,
    work_at_each_point,
)

_CHEAP_WORK = 3  # Instructions that cost less than a trip through memory.
_MOST_REPEATS = 3  # Of a cheap formula.
_WIDENING_WORK = 8
_LONG_ENOUGH = 32  # For a loop of a contraction. A shorter one fills register tiles badly.
_MOST_NODES = 400  # In a fused nest. Beyond that, values no longer fit the registers.


@dataclass(frozen=True)
class _Producer:
    """A task that computes each element of a tensor once, by one formula."""

    task: Task
    nest: Nest
    tensor: Tensor
    order: Sequence[Variable]  # The loop of each axis of the tensor.

    @property
    def value(self) -> Node:
        return self.nest.stores[0].value

    @property
    def shape(self) -> list[Index]:
        return [self.nest.loops[counter] for counter in self.order]

    @property
    def count(self) -> int:
        return nominal(product(self.shape))

    def is_read_by(self, load: Load) -> bool:
        return tensor_of(load) is self.tensor

    def at(self, load: Load) -> Node:
        """Returns the formula for the element that a load reads, and any other load as it is."""
        if not self.is_read_by(load):
            return load
        point: dict[Variable, Index] = dict.fromkeys(self.nest.variables, 0)
        return substitute([self.value], point | dict(zip(self.order, indices_in(self.shape, load))))[0]


@dataclass(frozen=True)
class _Reader:
    """A nest that reads a producer's tensor."""

    nest: Nest
    reads: Sequence[Read]

    @property
    def count(self) -> int:
        return sum(read.times for read in self.reads)

    @property
    def reads_in_heavy_fold(self) -> bool:
        return any(is_heavy(loop) for read in self.reads for loop in read.folds)

    @property
    def reads_only_as_factor(self) -> bool:
        return all(read.folds and is_contraction(read.folds[-1]) for read in self.reads)


_Rule = Callable[[_Producer, Sequence[_Reader]], bool]


def with_widening_sunk(tasks: Sequence[Task]) -> list[Task]:
    """Lets contractions extend and dequantise their own operands, which then stay narrow in memory."""
    return _fused(tasks, _widens_a_factor)


def with_producers_fused(tasks: Sequence[Task]) -> list[Task]:
    """Fuses each producer into its readers where that saves a trip through memory and repeats little work."""
    return _fused(tasks, _pays)


def _widens_a_factor(producer: _Producer, readers: Sequence[_Reader]) -> bool:
    value = producer.value
    if folds_in([value]) or work_at_each_point(value) > _WIDENING_WORK or _gathers(value):
        return False
    bits_read = sum(storage_bits(load.type) for load in loads_in([value]) if load.free == value.free)
    return 0 < bits_read < storage_bits(value.type) and all(reader.reads_only_as_factor for reader in readers)


def _pays(producer: _Producer, readers: Sequence[_Reader]) -> bool:
    value = producer.value
    repeats = sum(reader.count for reader in readers) / producer.count
    is_computed_once = len(readers) == 1 and repeats <= 1 and not _may_become_repeated(producer, readers[0])
    if heavy_folds([value]):
        # The reader becomes the epilogue.
        reader = readers[0]
        is_plain = not folds_in(reader.nest.roots) and not any(_gathers(read.load) for read in reader.reads)
        return is_computed_once and is_plain and len(reader.reads) == 1
    if folds_in([value]):
        is_cheap = work_at_each_point(value) <= _CHEAP_WORK and all(
            loop.free < value.free for loop in folds_in([value])
        )
        is_affordable = is_computed_once or (is_cheap and 1 < repeats <= _MOST_REPEATS)
        return len(readers) == 1 and is_affordable and not heavy_folds(readers[0].nest.roots)

    work = work_at_each_point(value)
    if any(reader.reads_in_heavy_fold for reader in readers):
        # A contraction reads its factors in any layout, and packs what it makes of weights only once.
        is_free = (isinstance(value, Load) and not _gathers(value)) or is_of_weights(value) or not value.is_data
        return is_free and work <= _CHEAP_WORK and all(reader.reads_only_as_factor for reader in readers)
    streams = sum(load.free == value.free for load in loads_in([value]))
    is_cheap = work <= _CHEAP_WORK and not _gathers(value) and (streams <= 1 or len(readers) == 1)
    is_free = not value.free or (work == 0 and streams == 0)
    return is_computed_once or is_free or (is_cheap and repeats <= _MOST_REPEATS)


def _may_become_repeated(producer: _Producer, reader: _Reader) -> bool:
    """Returns whether a value is broadcast along loops that another layout could move outside its own.

    A statistic of the reader's own input, such as the mean of a row, keeps its loops outermost.
    """
    loops = {counter for counter, extent in reader.nest.loops.items() if extent != 1}
    is_broadcast = any(read.load.free and not read.folds and not loops <= read.load.free for read in reader.reads)
    inputs = {tensor_of(load) for load in loads_in(reader.nest.roots)}
    return is_broadcast and inputs.isdisjoint(producer.task.reads)


def _gathers(value: Node) -> bool:
    return any(index.is_data for load in loads_in([value]) for index in load.args)


def _fused(tasks: Sequence[Task], rule: _Rule) -> list[Task]:
    """Goes through the tasks in order, so that a chain is fused into the heavy task at its start."""
    slots: list[Task | None] = list(tasks)
    first_positions = {task: position for position, task in enumerate(tasks)}
    users = users_by_tensor(tasks)
    # A task hands its tensors on to the one that it is fused into, but those are tensors of tasks that are done.
    for position, task in enumerate(slots):
        producer = task and _as_producer(task)
        if not producer or len(users[producer.tensor].writers) > 1:
            continue
        later = [first_positions[reader] for reader in users[producer.tensor].readers]
        readers = [slots[place] for place in later if place > position]
        if not later or len(readers) < len(later) or _is_input_overwritten(producer, slots[position : later[-1] + 1]):
            continue
        fused = _fused_readers(producer, readers, rule)
        if fused:
            slots[position] = None
            for place, reader in zip(later, fused):
                slots[place] = reader
    return [task for task in slots if task]


def _as_producer(task: Task) -> _Producer | None:
    nest = task.nest
    if nest is None or len(nest.stores) != 1:
        return None
    place = nest.places[0]
    view = place.buffer
    if not isinstance(view, View) or view.tensor.role is not Role.INTERNAL or not view.is_whole:
        return None
    order = order_in_memory(nest, place)
    return None if order is None else _Producer(task, nest, view.tensor, order)


def _is_input_overwritten(producer: _Producer, tasks: Sequence[Task | None]) -> bool:
    inputs = {tensor.hazard for tensor in producer.task.reads}
    return any(tensor.hazard in inputs for task in tasks if task for tensor in task.writes)


def _fused_readers(producer: _Producer, tasks: Sequence[Task | None], rule: _Rule) -> list[Task] | None:
    """Returns all readers of a tensor with its formula inside, or None if the rule or one of them is against that."""
    readers = []
    for task in tasks:
        if task is None or task.nest is None:
            return None
        reads = [read for read in reads_in(task.nest) if producer.is_read_by(read.load)]
        if any(read.load.type != producer.value.type for read in reads):
            return None
        readers.append(_Reader(task.nest, reads))
    if not rule(producer, readers):
        return None

    fused = []
    for task, reader in zip(filter(None, tasks), readers):
        split = fitted(reader.nest, producer.shape, producer.is_read_by)
        if split is None:
            return None
        nest = with_nest_accesses(split, producer.at)
        if not _is_sound_to_schedule(nest, producer.nest if heavy_folds([producer.value]) else reader.nest):
            return None
        parts = (
            (producer.task, task)
            if folds_in([producer.value]) and not heavy_folds(reader.nest.roots)
            else (task, producer.task)
        )
        commands = list(dict.fromkeys(command for part in parts for command in part.commands))
        fused.append(Task([with_loops_in_order(nest)], commands))
    return fused


def _is_sound_to_schedule(fused: Nest, heavier_part: Nest) -> bool:
    """Returns whether a fused nest is not too large, and has kept the long loops of its contraction."""
    if sum(1 for _ in walk(fused.roots)) > _MOST_NODES:
        return False
    before, after = reuse_extents(heavier_part), reuse_extents(fused)
    return len(before) == len(after) and all(new >= min(old, _LONG_ENOUGH) for old, new in zip(before, after))


def without_dead_tasks(tasks: Sequence[Task]) -> list[Task]:
    """Returns the tasks that write something which is read later, or which the host code can see."""
    needed: set[Tensor] = set()
    kept = []
    for task in reversed(tasks):
        if any(tensor.role is not Role.INTERNAL or tensor in needed for tensor in task.writes):
            needed.update(task.reads)
            kept.append(task)
    return kept[::-1]
