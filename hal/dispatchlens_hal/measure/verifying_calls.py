"""Compares a whole call on IREE with ours, since a fault of scheduling or allocation shows in no single dispatch.

If the results differ, IREE runs again and keeps a copy of what each command writes. Our device then repeats the call,
and after each command compares its own bytes with IREE's and takes those over. Rounding so cannot grow from command to
command, and the first one that differs is to blame.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.commands import Command
from dispatchlens_analyses.host.values import Array, byte_length
from dispatchlens_analyses.rewrites.devices import compile_flags
from dispatchlens_analyses.rewrites.probing import PROBE_FUNCTION, Probe, can_probe, with_probes
from dispatchlens_analyses.statistics.costs import cost_of
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.types import storage_bits
from dispatchlens_hal.arrays import Bytes, array_from
from dispatchlens_hal.comparing import difference, why_telling_little
from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.device.device import DeviceOptions
from dispatchlens_hal.device.instance import Result
from dispatchlens_hal.device.listeners import Listener
from dispatchlens_hal.iree_tools import IreeError
from dispatchlens_hal.measure.context import RunContext
from dispatchlens_hal.measure.iree_device import choose_device, input_flag, parameters_flag
from dispatchlens_hal.measure.sanitizer.scanning import element_of
from dispatchlens_hal.measure.sanitizer.touches import extent_of
from dispatchlens_hal.protocol.common import StandIn
from dispatchlens_hal.protocol.findings import CallComparison, FindingCode
from dispatchlens_hal.protocol.progress import Activity
from dispatchlens_hal.protocol.requests import VerifyRequest

_CALL_SLACK = 10  # Rounding adds up over a call, so its results get this many times the tolerance of a dispatch.
_PROBE_BYTES = 1 << 30
_PROBE_ALIGNMENT = 64
_NAMES = ("IREE", "our CPU HAL")


class CallVerdict(NamedTuple):
    """How a whole call compares, and the finding if it differs."""

    comparison: CallComparison
    op: Op | None = None
    code: FindingCode = FindingCode.MISMATCH


class _Write(NamedTuple):
    """What a command writes through one of its ranges."""

    op: Op
    binding: int
    offset: int
    length: int
    element: str


def _writes_of(command: Command) -> list[_Write]:
    writes = []
    for access in cost_of(command).accesses:
        has_no_gaps = access.size == access.range.length  # What lies in a gap may be defined on neither side.
        if access.is_write and has_no_gaps and access.binding is not None and access.size != 0:
            extent = extent_of(access.range)
            start = extent_of(command.ranges[access.binding].range.placed).start
            writes.append(
                _Write(command.op, access.binding, extent.start - start, extent.stop - extent.start, element_of(access))
            )
    return writes


class _Follower(Listener):
    """Runs a call, notes what each command writes, and takes over the bytes that IREE wrote if it is given them."""

    def __init__(self, context: RunContext, request: VerifyRequest) -> None:
        self.device = context.new_device(DeviceOptions(request.job.settings, allows_synthetic=True))
        self.writes: dict[Op, list[list[_Write]]] = {}  # Of each execution.
        self.on_iree: dict[_Write, Bytes] = {}  # What the last execution of a command wrote there.
        self.execution_counts: dict[Op, int] = {}
        self.first_difference: tuple[Op, str] | None = None
        self._request = request

    def after_wave(self, wave: Sequence[Command]) -> None:
        for command in wave:
            executions = self.writes.setdefault(command.op, [])
            executions.append(_writes_of(command))
            if len(executions) == self.execution_counts.get(command.op):
                self._take_over(command, executions[-1])

    def _take_over(self, command: Command, writes: Sequence[_Write]) -> None:
        for write in writes:
            theirs = self.on_iree.get(write)
            if theirs is None:
                continue
            ours = self.device.memory.bytes_of(
                command.ranges[write.binding].range.part(write.offset, write.length), write.op
            )
            shape = [write.length * 8 // storage_bits(write.element)]
            on_iree, on_ours = (array_from(data, write.element, shape) for data in (theirs, ours))
            mismatch = difference(on_iree, on_ours, self._request.rtol, self._request.atol, _NAMES)
            if mismatch and self.first_difference is None:
                self.first_difference = (write.op, mismatch)
            ours[:] = theirs


class CallVerifier:
    """Compares one call. IREE's files go in `folder`."""

    def __init__(
        self, context: RunContext, request: VerifyRequest, call: Call, folder: Path, scalar_sites: set[Op]
    ) -> None:
        self._context = context
        self._request = request
        self._call = call
        self._folder = folder
        self._scalar_sites = scalar_sites
        self._input_flags: list[str] = []

    def verdict(self) -> CallVerdict:
        function = self._call.function
        follower = _Follower(self._context, self._request)
        ours = self._run_ours(follower)
        if StandIn.WEIGHTS in follower.device.memory.stand_ins:
            return CallVerdict(CallComparison(status="skipped", reason="IREE cannot run it without its weights"))
        if not ours:
            return CallVerdict(CallComparison(status="skipped", reason="it has no results"))
        chunk = self._context.program.chunk
        self._context.progress(Activity(doing="verifying the whole call"))
        try:
            theirs = self._run_on_iree(chunk.document.text[chunk.start : chunk.end], function.symbol or "", len(ours))
        except IreeError as error:
            return CallVerdict(
                CallComparison(status="differs", reason=error.message), function, FindingCode.IREE_FAILED
            )
        mismatch = self._first_mismatch(theirs, ours)
        if mismatch is None:
            return CallVerdict(CallComparison(status="agrees", reason=_caveat(ours)))
        return self._located(follower.writes, theirs, f"each dispatch agrees alone, but the call differs in {mismatch}")

    def _first_mismatch(self, theirs: Sequence[Bytes], ours: Sequence[Result]) -> str | None:
        request = self._request
        for number, (data, result) in enumerate(zip(theirs, ours)):
            if data.size != byte_length(result.values.shape, result.element):
                return (
                    f"result {number}: IREE's has {data.size} bytes, and ours has the shape {list(result.values.shape)}"
                )
            on_iree = array_from(data, result.element, result.values.shape)
            if mismatch := difference(on_iree, result.values, request.rtol, request.atol, _NAMES, _CALL_SLACK):
                return f"result {number}: {mismatch}"
        return None

    def _located(self, writes: dict[Op, list[list[_Write]]], theirs: Sequence[Bytes], mismatch: str) -> CallVerdict:
        """Returns the verdict on a call whose results differ."""
        function = self._call.function

        def differs(op: Op, cause: str) -> CallVerdict:
            return CallVerdict(CallComparison(status="differs", reason=f"{mismatch}; {cause}"), op)

        probes = _probes_for(writes)
        if not probes:
            return differs(function, "compile it to the stream phase to find the command")
        size = max(probe.position + probe.length for probe in probes.values())
        self._context.progress(Activity(doing="following the call on IREE"))
        try:
            module = with_probes(self._context.program, function, list(probes.values()), size)
            (copies,) = self._run_on_iree(module, PROBE_FUNCTION, 1)
        except ProgramError as error:
            return differs(function, f"the command was not found, as {error.message}")

        follower = _Follower(self._context, self._request)
        follower.on_iree = {write: copies[probe.position :][: probe.length] for write, probe in probes.items()}
        follower.execution_counts = {op: len(executions) for op, executions in writes.items()}
        ours = self._run_ours(follower)
        if follower.first_difference:
            op, difference_there = follower.first_difference
            return differs(op, f"memory first differs after this command: {difference_there}")
        if self._first_mismatch(theirs, ours):
            return differs(function, "no command differs once each is followed by a copy, which points to a race")
        reason = "its results differ, but only by rounding that grows from dispatch to dispatch"
        return CallVerdict(CallComparison(status="agrees", reason=reason))

    def _run_ours(self, follower: _Follower) -> list[Result]:
        """Returns our results, and writes the inputs for IREE. Synthetic ones are the same on every run."""
        call = self._call
        device = follower.device
        device.scalar_sites = self._scalar_sites
        instance = self._context.prepare(device, call)
        with device.listening(follower):
            arguments = instance.upload(call)
        self._input_flags = []
        for position, argument in enumerate(arguments):
            if isinstance(argument, Array):
                path = self._folder / f"argument{position}.bin"
                data = device.memory.bytes_of(argument.range, call.function)
                parameter = call.parameters[argument.argument or 0]
                self._input_flags.append(input_flag(parameter, argument.shape or (), argument.element, data, path))
            elif isinstance(argument, int | float):
                self._input_flags.append(f"--input={argument}")
        with device.listening(follower):
            return instance.typed_results(call.function, instance.enter(call.function, arguments))

    def _run_on_iree(self, module: bytes, function: str, result_count: int) -> list[Bytes]:
        tools = self._request.tools
        program = self._context.program
        settings = self._request.job.settings
        binary = self._folder / "call.vmfb"
        tools.run("iree-compile", *compile_flags(program), *tools.compile_flags, "-", "-o", str(binary), stdin=module)
        paths = [self._folder / f"result{position}.bin" for position in range(result_count)]
        tools.run(
            "iree-run-module",
            f"--module={binary}",
            *choose_device(program, tools, settings.thread_count).flags,
            *map(parameters_flag, settings.parameters),
            f"--function={function}",
            *self._input_flags,
            *(f"--output=@{path}" for path in paths),
        )
        return [np.fromfile(path, np.uint8) for path in paths]


def _caveat(results: Sequence[Result]) -> str | None:
    reasons = ((number, why_telling_little(result.values)) for number, result in enumerate(results))
    return ", and ".join(f"result {number} {reason}" for number, reason in reasons if reason) or None


def _probes_for(writes: dict[Op, list[list[_Write]]]) -> dict[_Write, Probe]:
    """Returns a probe for each write that is the same in every execution of its command, as far as there is room."""
    probes = {}
    position = 0
    for op, (first, *later) in writes.items():
        if not can_probe(op) or any(execution != first for execution in later):
            continue
        for write in first:
            if position + write.length <= _PROBE_BYTES:
                probes[write] = Probe(op, write.binding, write.offset, write.length, position)
                position += write.length + -write.length % _PROBE_ALIGNMENT
    return probes
