"""This machine's peak FLOP/s, and its bandwidth for each size of working set. Measured once, and kept on disk."""

import functools
import json
from collections.abc import Sequence

from dispatchlens_analyses.host.commands import Command
from dispatchlens_analyses.kernels.ir import Buffer, Kernel, Loop, Nest, Store, counters_for
from dispatchlens_analyses.symbolic.building import build, fold
from dispatchlens_analyses.symbolic.nodes import constant, node, variable
from dispatchlens_grammar.native.cache import cached, digest
from dispatchlens_hal.compiler.compiling import compile_kernel
from dispatchlens_hal.compiler.target import Target, host_target
from dispatchlens_hal.compiler.vectorizing import VectorNest
from dispatchlens_hal.device.launches import Launch
from dispatchlens_hal.device.processor import CommandBuffer
from dispatchlens_hal.device.storage import Storage, aligned_bytes
from dispatchlens_hal.jobs import Json

_WORKING_SETS = (32 << 10, 512 << 10, 4 << 20, 16 << 20, 128 << 20)
_CHAINS, _STEPS = 12, 200_000
_METHOD = "2"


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


@functools.cache
def roofs(threads: int) -> Json:
    target = host_target(threads)

    def measured() -> bytes:
        bandwidths = [[size * (threads if size < 1 << 20 else 1), 0.0] for size in _WORKING_SETS]
        return json.dumps(
            {"gflops": _peak_flops(target), "gbytes": [[size, _bandwidth(target, int(size))] for size, _ in bandwidths]}
        ).encode()

    found: Json = json.loads(cached("machine", digest(repr(target), _METHOD), measured))
    return found


def placed_under(roof: Json, flops: int | None, size: int | None, nanoseconds: float) -> Json:
    """Which roof bounds a dispatch, the time that it would take there, and how much of that speed it reaches."""
    if flops is None or size is None or not (flops or size) or not nanoseconds:
        return {"bound": None, "roof_ns": None, "roof_share": None}
    table: Sequence[Sequence[float]] = roof["gbytes"]
    # The fastest level of memory that may still hold most of it.
    bandwidth = max(
        rate for place, (_, rate) in enumerate(table) if place == len(table) - 1 or size < table[place + 1][0]
    )
    computing, moving = flops / roof["gflops"], size / bandwidth
    least = max(computing, moving)
    return {
        "bound": "compute" if computing >= moving else "memory",
        "roof_ns": round(least, 1),
        "roof_share": round(least / nanoseconds, 4),
    }
