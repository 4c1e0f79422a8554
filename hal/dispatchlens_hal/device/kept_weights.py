"""Packs the weights of a loaded module once."""

from collections.abc import Hashable

from dispatchlens_analyses.host.commands import Command, Dispatch
from dispatchlens_analyses.kernels.folds import folds_in, product_operands
from dispatchlens_analyses.kernels.ir import Kernel, all_expressions, loads_in
from dispatchlens_analyses.model.caching import own_cache
from dispatchlens_hal.arrays import Bytes
from dispatchlens_hal.compiler.stages import PREFETCH_REACH
from dispatchlens_hal.device.launches import CommandLaunch, CommandOutline
from dispatchlens_hal.device.processor import CommandBuffer
from dispatchlens_hal.device.storage import Allocator, aligned_bytes

_SLAB_BYTES = 64 << 20
_ALIGNMENT = 64


def outline_of(command: Command) -> CommandOutline:
    export = command.export if isinstance(command, Dispatch) else None
    return CommandOutline(command.op, command.kind, export, constant_bindings(command))


def constant_bindings(command: Command) -> tuple[int, ...]:
    """Returns the bindings of a dispatch that hold weights, or none if its kernel would not pack them."""
    if not isinstance(command, Dispatch) or command.export is None or command.export.function is None:
        return ()
    kernel = command.export.kernel
    if not own_cache(command.export.function, "packs", lambda: _has_matmul(kernel)):
        return ()
    kinds = (bound.range.placed.allocation.kind if bound.access == "ro" else None for bound in command.bindings)
    return tuple(number for number, kind in enumerate(kinds) if kind == "constant")


def _has_matmul(kernel: Kernel) -> bool:
    """Returns whether the kernel has a sum of products that uses each factor several times, or a quantised matvec."""
    for loop in folds_in(all_expressions(kernel.statements)):
        if factors := product_operands(loop):
            is_reused = [not loop.free <= factor.free for factor in factors]
            is_quantized = any(load.type in ("i4", "i8") for load in loads_in(factors))
            if all(is_reused) or (any(is_reused) and is_quantized):
                return True
    return False


class KeptWeights:
    """Holds the packed weights. A kernel packs them in its constant stages, which then need to run only once."""

    def __init__(self, allocator: Allocator, threads: int) -> None:
        self.byte_count = 0
        self._allocator = allocator
        self._threads = threads
        self._arenas: dict[Hashable, Bytes] = {}
        self._free = aligned_bytes(0)

    def attach(self, launch: CommandLaunch) -> bool:
        """Gives a launch its packed weights and drops its constant stages. Returns False if memory is short."""
        stages = launch.stages
        if not stages[0].is_constant:
            return True
        key = _what_is_packed(launch)
        is_new = key not in self._arenas
        if is_new:
            # The other half of what is left is for the calls themselves.
            if 2 * launch.kept_bytes + _SLAB_BYTES > self._allocator.limit - self._allocator.in_use - self.byte_count:
                return False
            self._arenas[key] = self._take(launch.kept_bytes)
        launch.keep_in(self._arenas[key])
        if is_new:
            launch.stages = [stage for stage in stages if stage.is_constant]
            CommandBuffer([[launch]]).run(self._threads)
        launch.stages = [stage for stage in stages if not stage.is_constant]
        return True

    def _take(self, size: int) -> Bytes:
        """Returns the next bytes of a slab. Weights so lie in order, and a prefetch reaches the next kernel's."""
        size += -size % _ALIGNMENT
        if size + PREFETCH_REACH > self._free.size:
            self._free = self._allocator.take_new(
                max(size, min(_SLAB_BYTES, 2 * self.byte_count)) + PREFETCH_REACH, None
            )
        # Packing leaves gaps, and a prefetch from a page that was never written is very slow.
        self._free[: size + PREFETCH_REACH] = 0
        arena, self._free = self._free[:size], self._free[size:]
        self.byte_count += size
        return arena


def _what_is_packed(launch: CommandLaunch) -> Hashable:
    """Returns a key that two launches share only if they can share their packed weights."""
    schedule = launch.compiled.schedule
    weights = schedule.plan.constant_bindings
    addresses = tuple(address for number, address in enumerate(launch.binding_addresses.tolist()) if number in weights)
    values = tuple(map(launch.parameters.get, schedule.constant_parameters))
    return launch.compiled, addresses, values, launch.kept_bytes
