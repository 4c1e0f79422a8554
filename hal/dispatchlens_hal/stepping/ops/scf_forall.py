"""`scf.forall`, whose turns become instances. Its mapping says whether they are workgroups, subgroups or threads."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from dispatchlens_analyses.kernels.checks import expect_count
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.attributes import as_word
from dispatchlens_hal.stepping.accesses import assign, contents, writable
from dispatchlens_hal.stepping.frames import LEFT_OUT, LOCKSTEP_INSTANCES, Frame, Instances, Unit
from dispatchlens_hal.stepping.memory import Space, Value, View
from dispatchlens_hal.stepping.ops.affine import delinearized, linearized
from dispatchlens_hal.stepping.ops.scf import trip_count
from dispatchlens_hal.stepping.ops.tensor import is_same_memory, slicer
from dispatchlens_hal.stepping.races import Shadow
from dispatchlens_hal.stepping.reading import OpReader, Step, steps
from dispatchlens_hal.stepping.values import Array, as_index, greatest, index_data, taken_index

_UNITS = {
    "#iree_codegen.workgroup_mapping": Unit.WORKGROUP,
    "#iree_linalg_ext.split_reduction_mapping": Unit.WORKGROUP,
    "#gpu.block": Unit.WORKGROUP,
    "#gpu.warp": Unit.SUBGROUP,
    "#gpu.thread": Unit.THREAD,
    "#iree_gpu.lane_id": Unit.THREAD,
}
# Each workgroup may hold a copy of its tiles of the operands.
_MOST_WORKGROUPS = 512


def unit_of(forall: Op) -> Unit | None:
    """Returns what the turns of an `scf.forall` are mapped to."""
    mapping = forall.view.listed("mapping")
    return _UNITS.get(mapping[0].partition("<")[0]) if mapping else None


def workgroups_at_once(threads: int) -> int:
    return min(max(LOCKSTEP_INSTANCES // threads, 1), _MOST_WORKGROUPS)


def _result_name(shared_out: str) -> str:
    return f"result of {shared_out}"


def _speed_rank(mapping: str) -> int:
    """Returns 0 for the loop whose turns are neighbouring threads, 1 for the next, and so on."""
    case = as_word(mapping)
    digits = re.search(r"\d+$", case)
    return int(digits[0]) if digits else "xyz".find(case)


class _Forall:
    def __init__(self, op: OpReader) -> None:
        self._op = op.source_op
        self._upper = op.indices("static_upper_bound")
        self._rank = rank = len(op.view.all("static_upper_bound"))
        self._lower = op.indices_in(op.view.all("static_lower_bound") or ["0"] * rank)
        self._step = op.indices_in(op.view.all("static_step") or ["1"] * rank)
        self._initial = op.view.all("initial")
        self._body = op.body()
        expect_count(self._body.arguments, rank + len(self._initial), "block arguments")
        self._unit = unit_of(self._op)
        # Such a turn inserts the whole tensor, and means only the elements that it has stored.
        self._scatters = self._op.holds_any(("iree_linalg_ext.map_store",))
        mapping = op.view.listed("mapping")
        self._order = list(range(rank))  # The loops, from that which changes slowest among the threads.
        if self._unit in (Unit.SUBGROUP, Unit.THREAD):
            expect_count(mapping, rank, "mappings")
            self._order.sort(key=lambda loop: -_speed_rank(mapping[loop]))

    def __call__(self, frame: Frame) -> list[Value]:
        lower, step = self._lower(frame), self._step(frame)
        trips = list(map(trip_count, lower, self._upper(frame), step))
        initial = [frame.view(name)._replace(is_shared=False) for name in self._initial]
        results = [
            each if self._scatters and each.is_scattered_to else writable(frame, self._op, each) for each in initial
        ]
        if self._scatters:
            initial = [result._replace(is_scattered_to=True) for result in results]
        watched = [result.storage for result in results if frame.run.checks and result.storage.shadow is None]
        for storage in watched:
            storage.name, storage.shadow = "the result of an scf.forall", Shadow(storage.data.size)
        shape = [greatest(trips[loop]) for loop in self._order]
        turn_count = math.prod(shape)
        unit = self._unit
        if unit is not Unit.WORKGROUP and frame.instances.unit is Unit.THREAD and results:
            unit = None  # Every thread needs all of the results.
        is_team = unit in (Unit.SUBGROUP, Unit.THREAD)
        if is_team:
            frame.run.synchronize(frame.instances)
        for turns in self._batches(frame, unit, turn_count, results):
            parents, turn = self._pairs(frame, unit, turns)
            positions = dict(zip(self._order, delinearized(turn, shape)))
            is_run = np.ones(turn.shape, np.bool_)
            for loop, count in enumerate(trips):
                is_run &= positions[loop] < taken_index(count, parents)
            if is_team and frame.instances.unit is Unit.THREAD:
                is_run &= self._is_own_turn(frame, parents, turn)
            if not is_run.any():
                continue
            parents, turn = parents[is_run], turn[is_run]
            inner = self._frame(frame, unit, parents, turn, turn_count)
            counters = [
                index_data(
                    taken_index(lower[loop], parents)
                    + taken_index(step[loop], parents) * as_index(np.asarray(positions[loop])[is_run])
                )
                for loop in range(self._rank)
            ]
            for name, result in zip(self._body.arguments[self._rank :], results):
                inner[_result_name(name)] = result.taken(parents)
            self._body(inner, [*counters, *(tensor.taken(parents) for tensor in initial)])
        if is_team:
            frame.run.synchronize(frame.instances)
        for storage in watched:
            storage.shadow = None
        return list(results)

    def _batches(self, frame: Frame, unit: Unit | None, count: int, results: Sequence[View]) -> Iterator[Array]:
        """Yields the turns that run in lockstep."""
        run = frame.run
        turns = np.arange(count)
        if unit is Unit.WORKGROUP:
            if run.choose_workgroups and not frame.instances.is_distributed:
                turns = np.unique(np.array(run.choose_workgroups(count), np.int64))
                for result in results if len(turns) < count else ():
                    result.storage.origins = np.full(result.storage.data.size, LEFT_OUT, np.int32)
            size = workgroups_at_once(max(math.prod(run.workgroup_size), frame.count))
        elif unit is not None:
            size = count
        else:
            # Turns that write memrefs may share a hoisted allocation.
            size = max(LOCKSTEP_INSTANCES // frame.count, 1) if results else 1
        for start in range(0, len(turns), size or 1):
            run.check_deadline(self._op)
            yield turns[start : start + size]

    def _pairs(self, frame: Frame, unit: Unit | None, turns: Array) -> tuple[Array, Array]:
        """Returns the outer instance and the turn of each new instance. A workgroup's threads stay together."""
        parents = np.arange(frame.count)
        if unit is Unit.WORKGROUP:
            return np.tile(parents, len(turns)), np.repeat(turns, frame.count)
        return np.repeat(parents, len(turns)), np.tile(turns, frame.count)

    def _is_own_turn(self, frame: Frame, parents: Array, turn: Array) -> Array:
        """Shares the turns among threads that are running already."""
        threads = frame.instances.thread[parents]
        count = math.prod(frame.run.workgroup_size)
        width = frame.run.subgroup_size or count
        if self._unit is Unit.SUBGROUP:
            is_own = turn % max(count // width, 1) == threads // width
        elif "lane_id" in self._op.view.require("mapping"):
            is_own = turn % width == threads % width
        else:
            is_own = turn % count == threads
        return np.asarray(is_own)

    def _frame(self, frame: Frame, unit: Unit | None, parents: Array, turn: Array, turn_count: int) -> Frame:
        instances = frame.instances.taken(parents)
        own_spaces = []
        if unit is Unit.WORKGROUP:
            workgroup = np.asarray(linearized([instances.workgroup, turn], [0, turn_count]))
            instances = replace(instances, workgroup=workgroup, is_distributed=True)
            own_spaces = [Space.WORKGROUP, Space.PRIVATE]
        elif unit is not None and instances.unit is not Unit.THREAD:
            instances = self._team(frame, instances, unit, turn)
            own_spaces = [Space.PRIVATE]
        elif turn_count > 1 and len(parents) > frame.count:
            instances = replace(instances, team_size=np.bincount(instances.teams)[instances.teams])
            own_spaces = [Space.PRIVATE]
        return Frame(frame.run, instances, (frame, parents), own_spaces)

    def _team(self, frame: Frame, instances: Instances, unit: Unit, turn: Array) -> Instances:
        stride = frame.run.subgroup_size if unit is Unit.SUBGROUP else 1
        if stride is None:
            raise MalformedError("it is mapped to subgroups, and nothing states their size")
        team_size = np.bincount(instances.teams)[instances.teams]
        return replace(instances, thread=instances.thread + turn * stride, team_size=team_size, unit=unit)


@steps("scf.forall")
def parallel_loop(op: OpReader) -> Step:
    return op.gives_all(_Forall(op))


@steps("scf.forall.in_parallel")
def in_parallel(op: OpReader) -> Step:
    return op.body().run


@steps("tensor.parallel_insert_slice")
def insert_shared_slice(op: OpReader) -> Step:
    source = op.view.one("source")
    target = _result_name(op.view.one("target"))
    sliced = slicer(op, op.type("source"))

    def step(frame: Frame) -> None:
        tensor, place = frame.view(source), sliced(frame, frame.view(target))
        if not is_same_memory(tensor, place):
            assign(frame, op.source_op, place, contents(frame, op.source_op, tensor))

    return step
