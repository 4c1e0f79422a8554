"""This machine's peak FLOP/s, and its bandwidth for each size of working set. They are kept on disk."""

import json
from collections.abc import Sequence

from dispatchlens_analyses.host.commands import Command
from dispatchlens_analyses.kernels.ir import (
    Buffer,
    Kernel,
    Loop,
    Nest,
    Store,
    all_statements,
    counters_for,
    expressions_of,
)
from dispatchlens_analyses.symbolic.building import build, fold
from dispatchlens_analyses.symbolic.nodes import constant, node, variable, walk
from dispatchlens_hal.compiler.compiling import compile_kernel
from dispatchlens_hal.compiler.schedule import Schedule
from dispatchlens_hal.compiler.target import Target, host_target
from dispatchlens_hal.compiler.vectorizing import VectorNest
from dispatchlens_hal.device.launches import Launch
from dispatchlens_hal.device.processor import CommandBuffer
from dispatchlens_hal.device.storage import Storage, aligned_bytes
from dispatchlens_hal.jobs import Json
from dispatchlens_native.cache import digest, read_entry, write_entry

_WORKING_SETS = (32 << 10, 512 << 10, 4 << 20, 16 << 20, 128 << 20)
_CHAINS, _STEPS = 12, 200_000
_METHOD = "3"
_SHARED_CACHE_FROM = 1 << 20  # Smaller working sets lie in the caches that each core has to itself.
_PRODUCTS_PER_LANE = {("dot4", "i32"): 4, ("dot2", "i32"): 2, ("multiply_add", "f64"): 0.5}
MARGIN = 1.1  # What is this much faster than a roof shows that the roof is too low.


def _best_ns(body: Nest, workgroup: Loop, size: int, target: Target, repeats: int) -> float:
    workgroup.body = [body]
    kernel, storage = Kernel([workgroup]), Storage(aligned_bytes(size + 4096 * target.threads), 0)
    storage.data.fill(0x3C)
    launch = Launch(Command(None, 1), kernel, compile_kernel(kernel, target), {}, [(storage, 0)], True)  # type: ignore[arg-type]
    buffer = CommandBuffer([[launch]])
    return min(buffer.run(target.threads, repeats) for _ in range(7)) / repeats


def _peak_flops(target: Target) -> float:
    """Independent chains of multiply-adds that touch no memory."""
    thread, lane, step = counters_for([target.threads, target.lanes, _STEPS])
    data, sums = Buffer("f32", (1024 * target.threads,), 0), [variable(kind="f32") for _ in range(_CHAINS)]
    places = [data.load([thread * 1024 + chain * target.lanes + lane]) for chain in range(_CHAINS + 1)]
    following = [node("multiply_add", "f32", (each, places[-1], places[-1])) for each in sums]
    nest = VectorNest(
        [lane],
        [target.lanes],
        list(map(Store, places, fold([step], [_STEPS], sums, places[:-1], following))),
        0,
        target.lanes,
    )
    return (
        2
        * _CHAINS
        * _STEPS
        * target.lanes
        * target.threads
        / _best_ns(nest, Loop(thread, target.threads, [], True), 0, target, 4)
    )


def _bandwidth(target: Target, size: int) -> float:
    """The best of summing an array, copying one half of it to the other, and updating one half in place."""
    count = size // 8 // target.threads
    (thread, position), data = counters_for([target.threads, count]), Buffer("f32", (size,), 0)
    first, second = (data.load([(thread * 2 + half) * count + position]) for half in (0, 1))
    so_far = variable(kind="f32")
    (whole,) = fold(
        [position],
        [count],
        [so_far],
        [constant(0, "f32")],
        [build("addf", "f32", so_far, build("addf", "f32", first, second))],
    )
    nests = (
        Nest([], [], [Store(data.load([size // 4 + thread * 1024]), whole)]),
        *(Nest([position], [count], [Store(first, value)]) for value in (second, build("negf", "f32", first))),
    )
    return size / min(
        _best_ns(nest, Loop(thread, target.threads, [], True), size, target, max((32 << 20) // size, 1))
        for nest in nests
    )


_known: dict[int, Json] = {}
_measured_again: set[int] = set()


def roofs(threads: int, are_beaten: bool = False) -> Json:
    """A busy machine measures too low, so the roofs are measured again once it shows that it can do more."""
    if threads in _known and (not are_beaten or threads in _measured_again):
        return _known[threads]
    target = host_target(threads)
    key, peak = digest(repr(target), _METHOD), _peak_flops(target)
    stored = _known.get(threads) or json.loads(read_entry("machine", key) or "null")
    if stored is None or are_beaten or peak > MARGIN * stored["gflops"]:
        _measured_again.update([threads] if are_beaten else [])
        earlier = dict(stored["gbytes"]) if stored else {}
        sizes = [size * threads if size < _SHARED_CACHE_FROM else size for size in _WORKING_SETS]
        stored = {
            "gflops": max(peak, _peak_flops(target), stored["gflops"] if stored else 0),
            "gbytes": [[size, max(_bandwidth(target, size), earlier.get(size, 0))] for size in sizes],
        }
        write_entry("machine", key, json.dumps(stored).encode())
    _known[threads] = stored
    return _known[threads]


def products_per_lane(planned: Schedule) -> float:
    """How many of a kernel's products one instruction makes, for each that it would make of f32."""
    statements = all_statements([statement for stage in planned.stages for statement in stage.body])
    found = {(each.op, each.type) for each in walk([root for each in statements for root in expressions_of(each)])}
    return next((rate for kind, rate in _PRODUCTS_PER_LANE.items() if kind in found), 1)


def placed_under(roof: Json, flops: int | None, size: int | None, nanoseconds: float, products: float = 1) -> Json:
    """Which roof bounds a dispatch, the time that it would take there, and how much of that speed it reaches."""
    if flops is None or size is None or not (flops or size) or not nanoseconds:
        return {"bound": None, "roof_ns": None, "roof_share": None}
    table: Sequence[Sequence[float]] = roof["gbytes"]
    # The fastest level of memory that may still hold most of it.
    bandwidth = max(
        rate for place, (_, rate) in enumerate(table) if place == len(table) - 1 or size < table[place + 1][0]
    )
    computing, moving = flops / (roof["gflops"] * products), size / bandwidth
    least = max(computing, moving)
    return {
        "bound": "compute" if computing >= moving else "memory",
        "roof_ns": round(least, 1),
        "roof_share": round(least / nanoseconds, 4),
    }
