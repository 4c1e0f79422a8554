"""Compares a whole call on IREE with ours, since a fault of scheduling or allocation shows in no single dispatch.

Rounding can grow without bound from dispatch to dispatch, so results that differ prove nothing yet. The call is then
repeated with IREE's output in place of ours after every dispatch, each of which is judged on the way. If that gives
IREE's results, rounding was the cause. If not, IREE runs again and keeps a copy of what each command writes, and the
first command whose copy differs is to blame.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dispatchlens_analyses.effects.costs import cost_of
from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.commands import Command, Dispatch
from dispatchlens_analyses.host.ssa_values import Value
from dispatchlens_analyses.host.values import Array, byte_length
from dispatchlens_analyses.rewrites.devices import compile_flags
from dispatchlens_analyses.rewrites.probing import PROBE_FUNCTION, Probe, can_probe, with_probes
from dispatchlens_analyses.rewrites.reproducers import Piece
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.types import storage_bits
from dispatchlens_hal.arrays import Bytes, array_from
from dispatchlens_hal.comparing import difference, why_telling_little
from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.device.device import Device, DeviceOptions
from dispatchlens_hal.device.instance import Result
from dispatchlens_hal.device.listeners import CommandRunner, Listener
from dispatchlens_hal.iree.tools import IreeError
from dispatchlens_hal.measure.arbitrating import NAMES, Arbiter, Mismatch, Strictness
from dispatchlens_hal.measure.context import RunContext
from dispatchlens_hal.measure.iree_device import choose_device, input_flag, parameter_flags
from dispatchlens_hal.measure.sanitizer.touches import extent_of
from dispatchlens_hal.measure.verifying_sites import Disagreement, SiteComparer
from dispatchlens_hal.protocol.common import StandIn
from dispatchlens_hal.protocol.findings import CallComparison
from dispatchlens_hal.protocol.progress import Activity
from dispatchlens_hal.protocol.requests import VerifyRequest

_PROBE_BYTES = 1 << 30
_PROBE_ALIGNMENT = 64


class _Write(NamedTuple):
    """What a command writes through one of its ranges, as a flat tensor."""

    op: Op
    piece: Piece


class _WriteLog(Listener):
    """Notes what each execution of each command writes."""

    def __init__(self) -> None:
        self.writes: dict[Op, list[list[_Write]]] = defaultdict(list)

    def after_wave(self, wave: Sequence[Command]) -> None:
        for command in wave:
            self.writes[command.op].append(_writes_of(command))

    def probes(self) -> dict[_Write, Probe]:
        """Returns a probe for each write that is the same in every execution of its command, while there is room."""
        probes = {}
        position = 0
        for op, (first, *later) in self.writes.items():
            if not can_probe(op) or any(execution != first for execution in later):
                continue
            for write in first:
                piece = write.piece
                if position + piece.length <= _PROBE_BYTES:
                    probes[write] = Probe(op, piece.binding, piece.offset, piece.length, position)
                    position += piece.length + -piece.length % _PROBE_ALIGNMENT
        return probes


def _writes_of(command: Command) -> list[_Write]:
    writes = []
    for access in cost_of(command).accesses:
        has_no_gaps = access.size == access.range.length  # What lies in a gap may be defined on neither side.
        if access.is_write and has_no_gaps and access.binding is not None and access.size != 0:
            extent = extent_of(access.range)
            start = extent_of(command.ranges[access.binding].range.placed).start
            element = access.element
            count = (extent.stop - extent.start) * 8 // storage_bits(element)
            writes.append(_Write(command.op, Piece(access.binding, extent.start - start, (count,), element)))
    return writes


class _CopyComparer(CommandRunner):
    """Compares the last execution of each command with IREE's copy of what it wrote, and goes on with that copy."""

    def __init__(self, device: Device, log: _WriteLog, copies: Mapping[_Write, Bytes], strictness: Strictness) -> None:
        self._device = device
        self._copies = copies
        self._strictness = strictness
        self._executions_left = Counter({op: len(executions) for op, executions in log.writes.items()})

    def run_command(self, command: Command) -> None:
        launch = self._device.prepare(command)
        self._executions_left[command.op] -= 1
        writes = [] if self._executions_left[command.op] else _writes_of(command)
        copies = {write.piece: self._copies[write] for write in writes if write in self._copies}
        if isinstance(command, Dispatch):
            arbiter = Arbiter(self._device, command, launch)
            mismatch = arbiter.ruling(list(copies), list(copies.values()), self._strictness).mismatch
        else:
            self._device.run(launch)
            mismatch = self._transfer_mismatch(command, copies)
        if mismatch:
            message = f"memory first differs after this command: {mismatch.message}"
            raise Disagreement(command.op, message, mismatch.side)
        for piece, copy in copies.items():
            self._bytes_of(command, piece)[:] = copy

    def _transfer_mismatch(self, command: Command, copies: Mapping[Piece, Bytes]) -> Mismatch | None:
        for piece, copy in copies.items():
            theirs, ours = (
                array_from(data, piece.element, piece.shape) for data in (copy, self._bytes_of(command, piece))
            )
            if text := difference(theirs, ours, self._strictness.rtol, self._strictness.atol, NAMES):
                return Mismatch("iree", text)
        return None

    def _bytes_of(self, command: Command, piece: Piece) -> Bytes:
        written = command.ranges[piece.binding].range.part(piece.offset, piece.length)
        return self._device.memory.bytes_of(written, command.op)


class CallVerifier:
    """Compares one call. IREE's files go in `folder`."""

    def __init__(self, context: RunContext, request: VerifyRequest, call: Call, folder: Path) -> None:
        self._context = context
        self._request = request
        self._call = call
        self._folder = folder
        self._input_flags: list[str] = []

    def compare(self) -> CallComparison:
        """Returns that the call agrees, or why it was skipped. Raises `Disagreement` if it differs."""
        if self._request.job.selection is not None:
            return CallComparison(status="skipped", reason="only a selection is compared")
        device, log = self._new_device(), _WriteLog()
        ours = self._run_ours(device, log)
        if StandIn.WEIGHTS in device.memory.stand_ins:
            return CallComparison(status="skipped", reason="IREE cannot run it without its weights")
        if not ours:
            return CallComparison(status="skipped", reason="it has no results")
        function, chunk = self._call.function, self._context.program.chunk
        self._context.progress(Activity(doing="verifying the whole call"))
        try:
            theirs = self._run_on_iree(chunk.document.text[chunk.start : chunk.end], function.symbol or "", len(ours))
        except IreeError as error:
            raise Disagreement(function, error.message, None) from None
        mismatch = self._first_mismatch(theirs, ours)
        if mismatch is None:
            return CallComparison(status="agrees", reason=_caveat(ours))

        sites = SiteComparer(self._context, self._request, self._folder, follows_iree=True)
        if not self._request.starts_with_sites:
            sites.compile_ahead(self._call)
        if self._first_mismatch(theirs, self._run_ours(sites.device, sites)):
            try:
                self._compare_copies(log, theirs)
            except Disagreement as cause:
                message = f"each dispatch agrees alone, but the call differs in {mismatch}; {cause.message}"
                raise Disagreement(cause.op, message, cause.side) from None
        reason = "its results differ, but only by rounding that grows from dispatch to dispatch"
        return CallComparison(status="agrees", reason=reason)

    def _first_mismatch(self, theirs: Sequence[Bytes], ours: Sequence[Result]) -> str | None:
        for number, (data, result) in enumerate(zip(theirs, ours)):
            if data.size != byte_length(result.values.shape, result.element):
                shape = list(result.values.shape)
                return f"result {number}: IREE's has {data.size} bytes, and ours has the shape {shape}"
            on_iree = array_from(data, result.element, result.values.shape)
            if mismatch := difference(on_iree, result.values, self._request.rtol, self._request.atol, NAMES):
                return f"result {number}: {mismatch}"
        return None

    def _compare_copies(self, log: _WriteLog, theirs: Sequence[Bytes]) -> None:
        """Raises `Disagreement` unless every command agrees inside the call on IREE, and that leads to its results."""
        function = self._call.function
        probes = log.probes()
        if not probes:
            raise Disagreement(function, "compile it to the stream phase to find the command", "iree")
        size = max(probe.position + probe.length for probe in probes.values())
        self._context.progress(Activity(doing="following the call on IREE"))
        try:
            module = with_probes(self._context.program, function, list(probes.values()), size)
            (data,) = self._run_on_iree(module, PROBE_FUNCTION, 1)
        except ProgramError as error:
            raise Disagreement(function, f"the command was not found, as {error.message}", "iree") from None

        device = self._new_device()
        copies = {write: data[probe.position :][: probe.length] for write, probe in probes.items()}
        comparer = _CopyComparer(device, log, copies, Strictness(self._request.rtol, self._request.atol))
        if self._first_mismatch(theirs, self._run_ours(device, comparer)):
            message = "no command differs once each is followed by a copy, which points to a race"
            raise Disagreement(function, message, "iree")

    def _new_device(self) -> Device:
        return self._context.new_device(DeviceOptions(self._request.job.settings, allows_synthetic=True))

    def _run_ours(self, device: Device, listener: Listener) -> list[Result]:
        """Returns our results. The first run writes the inputs for IREE; synthetic ones are the same on every run."""
        function = self._call.function
        with device.listening(listener):
            instance = self._context.prepare(device, self._call)
            arguments = instance.upload(self._call)
            self._input_flags = self._input_flags or self._flags_for(device, arguments)
            return instance.typed_results(function, instance.enter(function, arguments))

    def _flags_for(self, device: Device, arguments: Sequence[Value]) -> list[str]:
        flags = []
        for position, argument in enumerate(arguments):
            if isinstance(argument, Array):
                path = self._folder / f"argument{position}.bin"
                data = device.memory.bytes_of(argument.range, self._call.function)
                parameter = self._call.parameters[argument.argument or 0]
                flags.append(input_flag(parameter, argument.shape or (), argument.element, data, path))
            elif isinstance(argument, int | float):
                flags.append(f"--input={argument}")
        return flags

    def _run_on_iree(self, module: bytes, function: str, result_count: int) -> list[Bytes]:
        tools = self._request.tools
        program = self._context.program
        settings = self._request.job.settings
        binary = self._folder / "call.vmfb"
        tools.run("iree-compile", *compile_flags(program, tools.compile_flags), "-", "-o", str(binary), stdin=module)
        paths = [self._folder / f"result{position}.bin" for position in range(result_count)]
        tools.run(
            "iree-run-module",
            f"--module={binary}",
            *choose_device(program, tools, settings.thread_count).flags,
            *parameter_flags(program, settings.parameters, self._folder),
            f"--function={function}",
            *self._input_flags,
            *(f"--output=@{path}" for path in paths),
        )
        return [np.fromfile(path, np.uint8) for path in paths]


def _caveat(results: Sequence[Result]) -> str | None:
    reasons = ((number, why_telling_little(result.values)) for number, result in enumerate(results))
    return ", and ".join(f"result {number} {reason}" for number, reason in reasons if reason) or None
