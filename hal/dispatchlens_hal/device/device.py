"""Our device, as the machine that the host evaluator drives. Each submission runs as it is made."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from dispatchlens_analyses.errors import InputError, ProgramError
from dispatchlens_analyses.host.commands import (
    Allocated,
    Command,
    Copy,
    Dispatch,
    Event,
    Fill,
    Machine,
    Released,
    Submission,
)
from dispatchlens_analyses.host.values import Allocation, Range
from dispatchlens_analyses.kernels.ir import GRID_SLOTS
from dispatchlens_analyses.model.executables import Export
from dispatchlens_analyses.statistics.costs import cost_of, parameter_values
from dispatchlens_analyses.statistics.dependencies import waves
from dispatchlens_analyses.symbolic.nodes import bounds
from dispatchlens_analyses.symbolic.sizes import evaluate
from dispatchlens_analyses.units import counted
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.constants import scalar_bytes, scalar_from_bytes
from dispatchlens_grammar.values.patterns import MalformedError
from dispatchlens_grammar.values.types import storage_bits
from dispatchlens_hal.compiler.compiling import PLAIN, CompiledKernel, compile_kernel, kernel_for
from dispatchlens_hal.compiler.target import Instruments, host_target
from dispatchlens_hal.device.launches import Launch, as_parameter, transfer_kernel
from dispatchlens_hal.device.parameters import Parameters
from dispatchlens_hal.device.processor import CommandBuffer
from dispatchlens_hal.device.storage import Allocator, Bytes, Storage
from dispatchlens_hal.device.synthetic import fill_synthetic
from dispatchlens_hal.jobs import RunSettings

_ELIDED = "a constant that this needs is elided, so results would mean nothing; `profile` can still time it"
_HEAVY = 50_000  # FLOPs and bytes.


class OutOfBoundsError(ProgramError):
    """A command would leave its buffers, and is not launched."""


def exact(place: Range, op: Op | None) -> tuple[Allocation, int, int]:
    """The allocation, start and end of a range, which must lie inside it."""
    for each in (place, place.placed):
        allocation, offset, length = each
        if not (isinstance(offset, int) and isinstance(length, int) and isinstance(allocation.size, int)):
            raise ProgramError("the size of a buffer is not known", op)
        if length < 0 or (length and not 0 <= offset <= allocation.size - length):
            raise OutOfBoundsError(
                f"bytes {offset} to {offset + length} lie outside a buffer of {allocation.size} bytes", op
            )
    return allocation, bounds(offset)[0], bounds(offset + length)[0]


class Device(Machine):
    """Measurements extend `execute`, to do their work around each command."""

    is_exact = True
    allows_synthetic = False
    instruments = PLAIN

    def __init__(self, settings: RunSettings) -> None:
        super().__init__()
        self.threads = settings.thread_count
        self.target = host_target(self.threads, settings.is_scalar)
        self.allocator = Allocator(settings.memory_bytes)
        self.parameters = Parameters(settings.parameters)
        self.call = 0  # Initializers are call 0.
        self.synthetic: set[str] = set()  # What was stood in for: inputs, weights, or results.
        self.transient_bytes = self.peak_transient_bytes = 0
        self._compiled: dict[object, Any] = {}
        self._seeds = 0

    def record(self, event: Event) -> None:
        if isinstance(event, Submission):
            try:
                self.execute(waves(event.commands))
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                # The evaluator would take these for operands that do not fit, and blame the user's text.
                raise RuntimeError(f"{type(error).__name__}: {error}") from error
        elif isinstance(event, Allocated):
            self.transient_bytes += self.storage_of(event.allocation).data.size * (event.allocation.kind == "transient")
            self.peak_transient_bytes = max(self.peak_transient_bytes, self.transient_bytes)
        elif (
            isinstance(event, Released)
            and event.allocation.kind in ("transient", "staging")
            and (storage := event.allocation.memory)
        ):
            self.transient_bytes -= storage.data.size * (event.allocation.kind == "transient")
            self.allocator.give_back(storage.data)
            event.allocation.memory = None

    def execute(self, stretches: Sequence[Sequence[Command]]) -> None:
        for wave in stretches:
            CommandBuffer([[self.launch(command) for command in wave]]).run(self.threads)

    def read(self, source: Range, element: str, op: Op) -> Any:
        return scalar_from_bytes(self.bytes_of(source, op, element).tobytes(), element)

    def bytes_of(self, place: Range, op: Op | None, element: str | None = None) -> Bytes:
        """With `element`, the bytes are about to be read as that type."""
        allocation, start, end = exact(place, op)
        storage = self.storage_of(allocation)
        if element:
            self._supply(storage, start, end, element, (), op)
        return storage.data[start:end]

    def storage_of(self, allocation: Allocation) -> Storage:
        if allocation.memory is None:
            try:
                allocation.memory = self._new_storage(allocation, exact(allocation.whole, allocation.op)[2])
            except MalformedError as error:
                raise ProgramError(str(error), allocation.op) from None
        storage: Storage = allocation.memory
        return storage

    def stand_in(self, data: Bytes, element: str, shape: Sequence[int], what: str) -> None:
        self._seeds += 1
        self.synthetic.add(what)
        fill_synthetic(data, element, shape, self._seeds, what == "weights")

    def launch(self, command: Command, instruments: Instruments | None = None) -> Launch:
        places = [exact(bound.range, command.op) for bound in command.ranges]
        buffers = [(self.storage_of(allocation), start) for allocation, start, _ in places]
        if isinstance(command, Dispatch):
            return self._dispatch(
                command, buffers, [end - start for _, start, end in places], instruments or self.instruments
            )
        length, (target, target_start) = places[0][2] - places[0][1], buffers[-1]
        target.take_missing(target_start, target_start + length)
        if isinstance(command, Fill):
            element, values = _pattern(command, length)
        else:
            element, values = ("i32", [length // 4]) if length % 4 == 0 else ("i8", [length])
            self._pass_on_missing(command, *buffers[0], target, target_start, length)
        kernel = transfer_kernel(element, isinstance(command, Fill))
        if kernel not in self._compiled:
            self._compiled[kernel] = compile_kernel(kernel, self.target)
        return Launch(
            command,
            kernel,
            self._compiled[kernel],
            dict(zip(kernel.parameters.values(), values)),
            buffers[::-1],
            length > _HEAVY,
        )

    def compiled(self, export: Export, instruments: Instruments) -> tuple[Any, CompiledKernel]:
        if (export, instruments) not in self._compiled:
            kernel = kernel_for(export, instruments)
            self._compiled[export, instruments] = kernel, compile_kernel(kernel, self.target, instruments)
        return self._compiled[export, instruments]  # type: ignore[no-any-return]

    def _dispatch(
        self, command: Dispatch, buffers: list[tuple[Storage, int]], lengths: list[int], instruments: Instruments
    ) -> Launch:
        if command.export is None:
            raise ProgramError("the executable of this dispatch is not in this file", command.op)
        kernel, compiled = self.compiled(command.export, instruments)
        if kernel.elided and not self.allows_synthetic:
            raise InputError(_ELIDED, kernel.elided[0])
        self.synthetic |= {"weights"} if kernel.elided else set()
        known = parameter_values(command, kernel)
        for slot, parameter in kernel.parameters.items():
            if not isinstance(known.get(parameter), int | float):
                what = f"push constant {slot - GRID_SLOTS}" if slot >= GRID_SLOTS else "the workgroup count"
                raise ProgramError(f"the kernel needs {what}, which the site does not give", command.op)
            if slot >= GRID_SLOTS:
                known[parameter] = as_parameter(command.constants[slot - GRID_SLOTS], parameter.type)
        for needed, available, op in kernel.requirements:
            needs, has = evaluate(needed, known), evaluate(available, known)
            if isinstance(needs, int) and isinstance(has, int) and needs > has:
                raise OutOfBoundsError(
                    f"{op.name} (line {op.line}) reaches {needs} elements of a dimension that has {has}",
                    command.op,
                    [op],
                )
        cost = cost_of(command)
        if any(span.binding is not None and span.binding >= len(buffers) for span in kernel.spans):
            raise ProgramError(
                f"the kernel uses more than the {counted(len(buffers), 'binding')} that the site gives", command.op
            )
        for footprint in sorted(command.export.footprints, key=lambda each: each.is_write):
            span, (storage, base) = footprint.span, buffers[footprint.span.binding or 0]
            start, end, size = (evaluate(each, known) for each in (footprint.start, footprint.end, footprint.size))
            length = lengths[span.binding or 0]
            start, end = (start, end) if isinstance(start + end, int) else (0, length)
            if size != 0 and (start < 0 or end > length):
                raise OutOfBoundsError(
                    f"the kernel touches bytes {start} to {end} of binding {span.binding}, which has {length}",
                    command.op,
                    [span.op] if span.op else [],
                )
            if footprint.is_write:
                storage.take_missing(base + start, base + end)
            elif storage.missing:
                shape = [bounds(evaluate(extent, known))[0] for extent in span.shape]
                self._supply(storage, base + start, base + end, span.element, shape, command.op)
        launch = Launch(command, kernel, compiled, known, buffers, bounds(cost.flops + cost.bytes)[1] > _HEAVY)
        self.allocator.check(launch.shared_bytes + launch.private_bytes * self.threads, command.op)
        return launch

    def _supply(
        self, storage: Storage, start: int, end: int, element: str, shape: Sequence[int], op: Op | None
    ) -> None:
        """Missing weights are made up when they are first read, since only then is their type known."""
        for low, high in storage.take_missing(start, end):
            if not self.allows_synthetic:
                storage.missing.append((low, high))
                raise InputError(storage.why_missing, op)
            self.stand_in(storage.data[low:high], element, shape, "weights")

    def _pass_on_missing(
        self, command: Command, source: Storage, start: int, target: Storage, target_start: int, length: int
    ) -> None:
        assert isinstance(command, Copy)
        if self.call:
            self._supply(source, start, start + length, "f32", (), command.op)
        elif gaps := source.take_missing(start, start + length):
            source.missing += gaps
            target.missing += [(low - start + target_start, high - start + target_start) for low, high in gaps]
            target.why_missing = source.why_missing

    def _new_storage(self, allocation: Allocation, size: int) -> Storage:
        """Constants belong to no call: a replay finds them as it left them."""
        found = [self.parameters.find(*part.parameter) if part.parameter else None for part in allocation.contents]
        for part, entry in zip(allocation.contents, found):
            if part.parameter and entry and entry[0] < part.length:
                raise InputError(
                    f"the parameter '{part.parameter[1]}' has {entry[0]} bytes, but the program reads {part.length}",
                    allocation.op,
                )
        if len(found) == 1 and found[0]:
            self.allocator.check(size, allocation.op)
            return Storage(found[0][1]()[:size], 0)
        storage = Storage(self.allocator.take(size, allocation.op), 0 if found else self.call)
        for part, entry in zip(allocation.contents, found):
            if entry or part.decode:
                data = entry[1]() if entry else np.frombuffer(part.decode() if part.decode else b"", np.uint8)
                storage.data[part.offset : part.offset + part.length] = data[: part.length]
                continue
            storage.missing.append((part.offset, part.offset + part.length))
            if part.parameter:
                scope, key = part.parameter
                storage.why_missing = (
                    f"the parameter '{key}'{f' of the scope {scope!r}' if scope else ''} is missing; "
                    "give its file with --parameters"
                )
            else:
                storage.why_missing = _ELIDED
        return storage


def _pattern(fill: Fill, length: int) -> tuple[str, list[int]]:
    """The widest integer that repeats a fill's pattern, how many of them it takes, and its value."""
    value, kind = fill.pattern
    if not isinstance(value, int | float):
        raise ProgramError("the value of this fill is not known", fill.op)
    data, bits = scalar_bytes(value, kind), storage_bits(kind)
    data = bytes([data[0] * (0xFF // ((1 << bits) - 1))]) if bits < 8 else data
    data = data * (4 // len(data)) if len(data) < 4 and length % 4 == 0 else data
    element = f"i{8 * len(data)}"
    return element, [length // len(data), int(scalar_from_bytes(data, element))]
