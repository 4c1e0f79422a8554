"""A command made ready to run: its code, addresses and workgroup counts."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.commands import Command, Constant
from dispatchlens_analyses.kernels.ir import GRID_SLOTS, Buffer, Kernel, Nest, Store
from dispatchlens_analyses.symbolic.building import build
from dispatchlens_analyses.symbolic.nodes import Index, Node, node, plain, variable
from dispatchlens_analyses.symbolic.sizes import evaluate
from dispatchlens_grammar.values.constants import scalar_bytes, scalar_from_bytes
from dispatchlens_grammar.values.types import storage_bits
from dispatchlens_hal.compiler.compiling import CompiledKernel
from dispatchlens_hal.device.storage import Bytes, Storage

Words = NDArray[np.int64]


@dataclass(eq=False)
class Launch:
    command: Command
    kernel: Kernel
    compiled: CompiledKernel
    known: dict[Node, Any]  # The values of the kernel's parameters, for `evaluate`.
    buffers: Sequence[tuple[Storage, int]]  # Each binding's storage and offset.
    is_heavy: bool  # Worth a thread of its own in a concurrent region.
    probes: Words | None = None

    def __post_init__(self) -> None:
        schedule = self.compiled.schedule
        self.stages = [
            (entry, max(self.number(stage.count), 0))
            for entry, stage in zip(self.compiled.entry_points, schedule.stages)
        ]
        self.private_bytes, self.shared_bytes = (self.number(schedule.sizes[arena]) for arena in ("private", "shared"))
        words = [b"\0" * 8] * (max(self.kernel.parameters, default=0) + 1)
        for slot, parameter in self.kernel.parameters.items():
            words[slot] = scalar_bytes(self.known[parameter], parameter.type).ljust(8, b"\0")
        self._parameters = np.frombuffer(b"".join(words), np.int64)
        self._bindings = np.array([storage.address + offset for storage, offset in self.buffers], np.int64)

    def addresses(self, shared: int) -> tuple[int, int, int, int]:
        return (
            self._bindings.ctypes.data,
            self._parameters.ctypes.data,
            shared,
            0 if self.probes is None else self.probes.ctypes.data,
        )

    def number(self, expression: Index) -> int:
        value = evaluate(expression, self.known)
        if not isinstance(value, int):
            raise ProgramError(f"a size in the kernel is not known before it runs: {value.detail}", self.command.op)
        return value

    def bytes_of(self, span: Buffer) -> Bytes:
        """Empty if only the running kernel knows where the span lies."""
        storage, offset = self.buffers[span.binding or 0]
        start, length = evaluate(span.offset, self.known), evaluate(span.byte_length, self.known)
        return (
            storage.data[offset + start : offset + start + length]
            if isinstance(start + length, int)
            else storage.data[:0]
        )


def as_parameter(constant: Constant, wanted: str) -> Any:
    """A push constant as the kernel reads it, which need not be as the site typed it."""
    value, kind = constant
    if kind == wanted or not isinstance(value, int | float):
        return value
    size = max(storage_bits(wanted) // 8, 1)
    return scalar_from_bytes(scalar_bytes(value, kind).ljust(size, b"\0")[:size], wanted)


@functools.cache
def transfer_kernel(element: str, is_fill: bool) -> Kernel:
    """Fills and copies are kernels too. Their push constants are the count of elements, and a fill's pattern."""
    count, pattern = (node("parameter", kind, (), GRID_SLOTS + place) for place, kind in enumerate(("index", element)))
    length = plain(build("maxsi", "index", count, 0))
    target, source, position = Buffer(element, (length,), 0), Buffer(element, (length,), 1), variable(length)
    nest = Nest([position], [length], [Store(target.load([position]), pattern if is_fill else source.load([position]))])
    return Kernel([nest], {each.detail: each for each in (count, pattern)[: 1 + is_fill]})
