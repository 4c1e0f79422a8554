"""The gpu dialect: a thread's place, barriers, and what the lanes of a subgroup do together."""

import math

import numpy as np

from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.stepping.faults import FaultKind
from dispatchlens_hal.stepping.frames import Frame, Unit
from dispatchlens_hal.stepping.memory import Value
from dispatchlens_hal.stepping.ops.hal import axis_of, coordinate
from dispatchlens_hal.stepping.ops.vector import poison_like
from dispatchlens_hal.stepping.reading import OpReader, Step, steps
from dispatchlens_hal.stepping.reductions import combiner_of, reduced
from dispatchlens_hal.stepping.subgroups import Subgroups
from dispatchlens_hal.stepping.values import Array, Data, index_data, settled, where

BARRIERS = ("gpu.barrier", "amdgpu.lds_barrier", "rocdl.barrier", "rocdl.s.barrier", "nvvm.barrier0")


def _threads(frame: Frame) -> Array:
    if frame.instances.unit is Unit.SUBGROUP:
        raise MalformedError("it asks for a thread where a whole subgroup runs as one")
    return frame.instances.thread


def _subgroup_size(frame: Frame) -> int:
    if frame.run.subgroup_size is None:
        raise MalformedError("nothing states the size of a subgroup")
    return frame.run.subgroup_size


@steps("gpu.thread_id")
def thread_id(op: OpReader) -> Step:
    axis = axis_of(op)
    return op.gives(lambda frame: coordinate(_threads(frame), frame.run.workgroup_size, axis))


@steps("gpu.lane_id")
def lane_id(op: OpReader) -> Step:
    return op.gives(lambda frame: index_data(_threads(frame) % _subgroup_size(frame)))


@steps("gpu.subgroup_id")
def subgroup_id(op: OpReader) -> Step:
    return op.gives(lambda frame: index_data(settled(frame.instances.thread // _subgroup_size(frame))))


@steps("gpu.subgroup_size")
def subgroup_size(op: OpReader) -> Step:
    return op.gives(lambda frame: index_data(_subgroup_size(frame)))


@steps("gpu.num_subgroups")
def subgroup_count(op: OpReader) -> Step:
    return op.gives(lambda frame: index_data(-(-math.prod(frame.run.workgroup_size) // _subgroup_size(frame))))


def wait_for_workgroup(frame: Frame, op: Op) -> None:
    """Passes a barrier. Instances run in lockstep, so that changes only what the checks know."""
    if not frame.run.checks:
        return
    instances = frame.instances
    arrived = np.bincount(instances.teams)[instances.teams]
    is_short = arrived < instances.team_size
    if is_short.any():
        first = is_short.argmax()
        units = "subgroups" if instances.unit is Unit.SUBGROUP else "threads"
        who = f"{arrived[first]} of the {instances.team_size[first]} {units} of workgroup {instances.workgroup[first]}"
        frame.run.report(FaultKind.BARRIER, op, f"only {who} reach this {op.name}")
    frame.run.synchronize(instances)


@steps(*BARRIERS)
def barrier(op: OpReader) -> Step:
    return lambda frame: wait_for_workgroup(frame, op.source_op)


@steps("gpu.shuffle")
def shuffle(op: OpReader) -> Step:
    source = op.view.one("source")
    operands = op.indices_in([op.view.one("distance"), op.view.one("width")])
    mode = op.case("mode")
    if mode not in ("xor", "up", "down", "idx"):
        raise MalformedError(f"'{mode}' is not a mode of it")

    def compute(frame: Frame) -> list[Value]:
        subgroups = Subgroups(frame, op.source_op)
        distance, width = operands(frame)
        own = subgroups.lanes
        lanes = {"xor": own ^ distance, "up": own - distance, "down": own + distance, "idx": 0 * own + distance}[mode]
        # A subgroup that is wider than the shuffle is split, and the hardware shuffles within each part.
        first = own - own % width
        lanes = lanes + first if mode == "idx" else lanes
        is_valid = (lanes >= first) & (lanes < np.minimum(first + width, subgroups.size))
        data = frame.data(source)
        result = subgroups.exchanged(data, np.where(is_valid, lanes, own))
        return [result, Data(is_valid, "i1")]

    return op.gives_all(compute)


def clusters_of(op: OpReader, subgroups: Subgroups) -> tuple[int, int, int]:
    """Returns the shape of a subgroup's lanes in which the middle axis runs through one cluster."""
    size, stride = op.integer("cluster_size", subgroups.size), op.integer("cluster_stride", 1)
    if size < 1 or stride < 1 or subgroups.size % (size * stride):
        raise MalformedError(f"its clusters do not fit a subgroup of {subgroups.size}")
    return subgroups.size // (size * stride), size, stride


@steps("gpu.subgroup_reduce", "gpu.all_reduce")
def reduce_lanes(op: OpReader) -> Step:
    source = op.view.one("source")
    kind = op.case("kind", "op")
    if kind is None:
        raise MalformedError("a reduction with a region is not supported")
    combiner = combiner_of(kind, op.type("source").element)

    def compute(frame: Frame) -> Data:
        size = math.prod(frame.run.workgroup_size) if op.mnemonic == "all_reduce" else None
        subgroups = Subgroups(frame, op.source_op, size)
        clusters = clusters_of(op, subgroups)
        data = frame.data(source)
        lanes = subgroups.by_lane(data).moved(lambda array: array.reshape((*data.shape, *clusters, -1)))
        totals = reduced(combiner, lanes, [len(data.shape) + 1], subgroups.is_active.reshape((*clusters, -1)))
        _, cluster_size, stride = clusters
        own_cluster = subgroups.lanes // (cluster_size * stride) * stride + subgroups.lanes % stride
        return subgroups.by_thread(
            totals.moved(lambda array: array.reshape((*data.shape, -1, array.shape[-1]))), own_cluster
        )

    return op.gives(compute)


@steps("gpu.subgroup_broadcast", "rocdl.readlane", "rocdl.readfirstlane")
def read_lane(op: OpReader) -> Step:
    source = op.view.one("source")
    lane_numbers = op.indices("lane_number")

    def compute(frame: Frame) -> Data:
        subgroups = Subgroups(frame, op.source_op)
        (lanes,) = lane_numbers(frame) or [subgroups.first_active_lanes()]
        return subgroups.exchanged(frame.data(source), np.atleast_1d(lanes % subgroups.size))

    return op.gives(compute)


@steps("iree_gpu.subgroup_scan")
def scan_lanes(op: OpReader) -> Step:
    """Gives each lane the combination of those before it in its cluster, and of all in the cluster."""
    source, identity = op.view.one("source"), op.view.optional("identity")
    is_inclusive = op.flag("inclusive")
    body = op.body()

    def compute(frame: Frame) -> list[Value]:
        subgroups = Subgroups(frame, op.source_op)
        _, size, stride = clusters_of(op, subgroups)
        position = subgroups.lanes // stride % size

        def earlier(data: Data, distance: Array | int) -> Data:
            return subgroups.exchanged(data, subgroups.lanes - np.minimum(distance, position) * stride)

        running = frame.data(source)
        for distance in (1 << level for level in range((size - 1).bit_length())):
            (combined,) = body(frame, [earlier(running, distance), running])
            if not isinstance(combined, Data):
                raise MalformedError("its region should yield a number")
            running = where(position >= distance, combined, running)
        total = earlier(running, position - (size - 1))
        if is_inclusive:
            return [running, total]
        first = frame.data(identity) if identity else poison_like(frame, op, running)
        return [where(position > 0, earlier(running, 1), first), total]

    return op.gives_all(compute)
