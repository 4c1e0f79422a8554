"""Small kernels that measure what this machine can do at best."""

from dispatchlens_analyses.kernels.ir import Buffer, Kernel, Loop, Nest, Store, counters_for
from dispatchlens_analyses.symbolic.building import build
from dispatchlens_analyses.symbolic.nodes import Operation, Variable, constant, variable
from dispatchlens_analyses.symbolic.value_nodes import Fold
from dispatchlens_hal.compiler.library import KernelLibrary
from dispatchlens_hal.compiler.nests import VectorNest
from dispatchlens_hal.compiler.target import Target
from dispatchlens_hal.device.launches import Launch, load_kernel
from dispatchlens_hal.device.memory import StorageRegion
from dispatchlens_hal.device.processor import CommandBuffer
from dispatchlens_hal.device.storage import aligned_bytes

_F32_BYTES = 4
_PRIVATE_FLOATS = 1024  # Each thread has this many to itself, after the working set.
_TAME_BYTE = 0x3C  # Repeated, it makes a float that is neither zero nor denormal.
_TRIALS = 7
_CHAINS = 12  # Enough independent sums to hide the latency of a multiply-add.
_STEPS = 200_000
_ARITHMETIC_REPEATS = 4
_BYTES_PER_TRIAL = 32 << 20


def peak_gflops(kernels: KernelLibrary, target: Target) -> float:
    """Returns the rate of independent chains of multiply-adds that touch no memory."""
    thread, lane, step = counters_for([target.threads, target.lanes, _STEPS])
    data = Buffer("f32", (_PRIVATE_FLOATS * target.threads,), 0)
    *starts, factor = (
        data.load([thread * _PRIVATE_FLOATS + chain * target.lanes + lane]) for chain in range(_CHAINS + 1)
    )
    sums = [variable(kind="f32") for _ in range(_CHAINS)]
    next_sums = [Operation("multiply_add", "f32", partial_sum, factor, factor) for partial_sum in sums]
    results = Fold([step], [_STEPS], sums, starts, next_sums).results()
    nest = VectorNest([lane], [target.lanes], list(map(Store, starts, results)), 0, target.lanes)
    flops = 2 * _CHAINS * _STEPS * target.lanes * target.threads
    return flops / _best_ns(kernels, target, thread, nest, working_set=0, repeats=_ARITHMETIC_REPEATS)


def peak_gbytes(kernels: KernelLibrary, target: Target, working_set: int) -> float:
    """Returns the best bandwidth of summing an array, copying one half to the other, and updating one half in place."""
    half_length = working_set // (2 * _F32_BYTES) // target.threads
    thread, position = counters_for([target.threads, half_length])
    data = Buffer("f32", (working_set,), 0)
    first, second = (data.load([(thread * 2 + half) * half_length + position]) for half in (0, 1))

    partial_sum = variable(kind="f32")
    next_sum = build("addf", "f32", partial_sum, build("addf", "f32", first, second))
    (whole_sum,) = Fold([position], [half_length], [partial_sum], [constant(0, "f32")], [next_sum]).results()
    private_float = data.load([working_set // _F32_BYTES + thread * _PRIVATE_FLOATS])
    summing = Nest([], [], [Store(private_float, whole_sum)])
    copying = Nest([position], [half_length], [Store(first, second)])
    updating = Nest([position], [half_length], [Store(first, build("negf", "f32", first))])

    repeats = max(_BYTES_PER_TRIAL // working_set, 1)
    times = [_best_ns(kernels, target, thread, nest, working_set, repeats) for nest in (summing, copying, updating)]
    return working_set / min(times)


def _best_ns(
    kernels: KernelLibrary, target: Target, thread: Variable, nest: Nest, working_set: int, repeats: int
) -> float:
    """Returns the least time of running a nest once on every thread. `thread` is the counter that tells them apart."""
    kernel = Kernel([Loop(thread, target.threads, [nest], True)])
    data = aligned_bytes(working_set + _PRIVATE_FLOATS * _F32_BYTES * target.threads)
    data.fill(_TAME_BYTE)
    launch = Launch(load_kernel(kernels, kernel, target), {}, [StorageRegion.all_of(data)], is_heavy=True)
    buffer = CommandBuffer([[launch]])
    return min(buffer.run(target.threads, repeats) for _ in range(_TRIALS)) / repeats
