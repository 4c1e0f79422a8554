"""The planner's places and barriers, beside those that comparing every pair gives."""

import itertools
import random

import pytest

from dispatchlens_analyses.host.commands import Barrier, Copy
from dispatchlens_analyses.host.packing import LiveInterval, aligned, pack
from dispatchlens_analyses.host.planner import TensorQueue, may_overlap
from dispatchlens_analyses.host.values import Allocation
from dispatchlens_analyses.symbolic.nodes import symbol
from dispatchlens_analyses.symbolic.sizes import evaluate

N = symbol("n")


def random_intervals(generator, sizes):
    intervals = {}
    for _ in range(60):
        first = generator.randrange(40)
        last = first + generator.choice([0, 1, 2, 5, 30])
        intervals[Allocation(generator.choice(sizes), "tensor", None)] = LiveInterval(first, last)
    return intervals


def are_live_together(first, second):
    return first.first <= second.last and second.first <= first.last


@pytest.mark.parametrize("seed", range(10))
def test_each_tensor_gets_the_lowest_offset_that_larger_ones_leave_free(seed):
    intervals = random_intervals(random.Random(seed), [0, 4, 64, 100, 192, 640])
    slab = pack(intervals)
    placed = {}
    for tensor in sorted(intervals, key=lambda tensor: -aligned(tensor.size)):
        taken = set().union(
            *(placed[other] for other in placed if are_live_together(intervals[other], intervals[tensor]))
        )
        places = (range(offset, offset + aligned(tensor.size), 64) for offset in itertools.count(0, 64))
        placed[tensor] = next(filter(taken.isdisjoint, places))
        assert tensor.home.offset == placed[tensor].start
    assert slab.size == max(place.stop for place in placed.values())


@pytest.mark.parametrize("seed", range(4))
def test_dynamic_tensors_take_as_many_slots_as_are_ever_live_together(seed):
    intervals = random_intervals(random.Random(seed), [64 * N])
    slab = pack(intervals)
    most_live = max(sum(first <= now <= last for first, last in intervals.values()) for now in range(70))
    assert evaluate(slab.size, {N: 1}) == 64 * most_live
    for first, second in itertools.combinations(intervals, 2):
        assert not (are_live_together(intervals[first], intervals[second]) and may_overlap(first.home, second.home))


@pytest.mark.parametrize("seed", range(10))
def test_a_barrier_stands_exactly_where_a_command_must_wait(seed):
    generator = random.Random(seed)
    queue = TensorQueue()
    queue.tensors = [Allocation(generator.choice([64, 128, 64 * N, 128 * N]), "tensor", None) for _ in range(30)]
    for position in range(50):
        source, target = generator.sample(queue.tensors[position // 2 :][:8], 2)
        parts = (tensor.whole.part(generator.choice([0, 16, 32]), 32) for tensor in (source, target))
        queue.commands.append(Copy(None, 1, *parts))
    _, submission, _ = queue.submit(live=())

    def is_hazard(earlier, later):
        pairs = (earlier.target, later.source), (earlier.target, later.target), (earlier.source, later.target)
        return any(may_overlap(first.placed, second.placed) for first, second in pairs)

    wave = []
    for before, command in itertools.pairwise([None, *submission.commands]):
        if not isinstance(command, Barrier):
            must_wait = any(is_hazard(earlier, command) for earlier in wave)
            assert must_wait == isinstance(before, Barrier)
            wave = [command] if must_wait else [*wave, command]
