"""A run that looks for the first NaN and Inf, accesses out of bounds, unwritten memory, races and divisions by zero."""

import dataclasses
from collections.abc import Sequence

from dispatchlens_analyses.captures import RING_PADDING, Capture
from dispatchlens_analyses.errors import InputError, ProgramError
from dispatchlens_analyses.host.commands import Allocated, Command, Dispatch, Event, Submission
from dispatchlens_analyses.statistics.costs import Access, cost_of
from dispatchlens_analyses.statistics.dependencies import races
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.types import is_float
from dispatchlens_hal.compiler import probes
from dispatchlens_hal.compiler.target import Instruments
from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.device.launches import Launch
from dispatchlens_hal.device.memory import OutOfBoundsError
from dispatchlens_hal.device.storage import Bytes, aligned_bytes
from dispatchlens_hal.measure.context import AnnouncingDevice, RunContext
from dispatchlens_hal.measure.probe_words import Fault, ProbeWords
from dispatchlens_hal.measure.replay import Snapshot, overwritten_inputs
from dispatchlens_hal.measure.sanitizer.finding_log import FindingLog, related_place
from dispatchlens_hal.measure.sanitizer.non_finite import INF, NAN, Evidence, NonFinite, describe_first
from dispatchlens_hal.measure.sanitizer.scanning import Scanner, Summary, element_of
from dispatchlens_hal.measure.sanitizer.unwritten import describe_unwritten, mark_unwritten
from dispatchlens_hal.measure.sanitizer.workgroup_races import describe_race
from dispatchlens_hal.protocol.common import finite_or_text
from dispatchlens_hal.protocol.findings import Check, FindingCode, OutputSummary, SanitizedSite, SanitizeResult
from dispatchlens_hal.protocol.requests import SanitizeRequest

_RACE_RING_BYTES = 32 << 20
_ALWAYS_WRITTEN = ("input", "constant")  # Kinds of allocation.


def sanitize(context: RunContext, request: SanitizeRequest) -> SanitizeResult:
    """Returns the faults of one call. If the call cannot go on, that is a finding too."""
    call = Call(context.program, request.job)
    sanitizer = _Sanitizer(context, request)
    log = sanitizer.log
    instance = context.prepare(sanitizer, call)
    stopped = None
    try:
        instance.call(call)
    except OutOfBoundsError as error:
        stopped = error.message
        related = [related_place(op, "in the kernel") for op in error.related]
        log.report(FindingCode.OUT_OF_BOUNDS, error.op or call.function, f"{stopped}; the run stops here", related)
    except ProgramError as error:
        if isinstance(error, InputError) and not log.in_text_order():
            raise
        stopped = error.with_line()
        log.report(FindingCode.RUN_FAILED, error.op or call.function, error.message)
    return SanitizeResult(
        function=call.function.symbol,
        data=sanitizer.memory.data,
        checks=sorted(request.checks),
        stopped=stopped,
        findings=log.in_text_order(),
        sites=list(sanitizer.sites.values()),
        device_ns=sanitizer.device_ns,
    )


class _Sanitizer(AnnouncingDevice):
    """Runs one command at a time, and checks each execution of the selected sites."""

    allows_synthetic = True

    def __init__(self, context: RunContext, request: SanitizeRequest) -> None:
        super().__init__(context, request.job.settings)
        self.instruments = Instruments(checks=Check.BOUNDS in request.checks or Check.DIVISION in request.checks)
        self.log = FindingLog()
        self.sites: dict[Op, SanitizedSite] = {}
        self._job = request.job
        self._checks = request.checks
        self._scanner = Scanner(context.kernels)
        self._kernel_ns = 0

    @property
    def device_ns(self) -> int:
        """Returns the time spent in kernels and in the scans of their results."""
        return self._kernel_ns + self._scanner.nanoseconds

    def record(self, event: Event) -> None:
        if isinstance(event, Submission) and Check.RACE in self._checks:
            for race in races(event.commands):
                other = related_place(race.first.op, "the other command")
                self.log.report(FindingCode.RACE, race.second.op, race.description, [other])
        super().record(event)
        if isinstance(event, Allocated) and Check.UNINITIALIZED in self._checks:
            mark_unwritten(self.memory.storage_of(event.allocation).data)

    def run_wave(self, wave: Sequence[Command]) -> None:
        for command in wave:
            self.announce(command)
            if isinstance(command, Dispatch) and self._job.selects(command.op.start):
                self._run_checked(command)
            else:
                self._run(self.prepare(command))

    def _run(self, launch: Launch, ring: Bytes | None = None) -> list[Fault]:
        """Runs a launch, and returns the faults that its instruments report."""
        words = ProbeWords(ring, origins=launch.kernel.origins)
        launch.probes = words.words
        self._kernel_ns += self.run_together([launch])
        return words.faults()

    def _run_checked(self, dispatch: Dispatch) -> None:
        op = dispatch.op
        launch = self.prepare(dispatch)
        if Check.UNINITIALIZED in self._checks:
            self._check_inputs_are_written(dispatch)

        outputs = [access for access in cost_of(dispatch).accesses if access.is_write and Check.NAN in self._checks]
        # Where only part of a range is written, what lay there before is not this site's doing.
        before = [Summary() if output.is_exact else self._summarize(output, op) for output in outputs]
        inputs = Snapshot(overwritten_inputs(self.memory, dispatch) if outputs else ())

        has_workgroups_to_check = launch.kernel.uses_grid and Check.RACE in self._checks
        faults = self._run_checking_workgroups(dispatch) if has_workgroups_to_check else self._run(launch)
        self._report_faults(op, faults)

        after = [self._summarize(output, op) for output in outputs]
        if op not in self.sites:
            summaries = list(map(_output_summary, outputs, after))
            self.sites[op] = SanitizedSite(line=op.line, offset=op.start, outputs=summaries)
        for kind in (INF, NAN):
            for output, old, new in zip(outputs, before, after):
                gained = kind.count_in(new) - kind.count_in(old)
                if gained <= 0:
                    continue
                if self.log.has_first(kind.code):
                    self.log.add_passed_on(kind.code, op)
                else:
                    inputs.restore()
                    self._report_first(self._gather_evidence(dispatch, kind, new), dispatch, output, gained)

    def _summarize(self, access: Access, op: Op) -> Summary:
        return self._scanner.summarize(self.memory.bytes_of(access.range, op), element_of(access))

    def _check_inputs_are_written(self, dispatch: Dispatch) -> None:
        for access in cost_of(dispatch).accesses:
            if access.is_write or access.range.allocation.kind in _ALWAYS_WRITTEN:
                continue
            if message := describe_unwritten(access, self.memory.bytes_of(access.range, dispatch.op)):
                self.log.report(FindingCode.UNINITIALIZED_READ, dispatch.op, message)

    def _run_checking_workgroups(self, dispatch: Dispatch) -> list[Fault]:
        """Runs a tiled kernel with every access recorded, and reports a race between its workgroups."""
        ring = aligned_bytes(_RACE_RING_BYTES + RING_PADDING)
        instruments = dataclasses.replace(self.instruments, workgroups=True, memory=True)
        faults = self._run(self.prepare(dispatch, instruments), ring)
        if message := describe_race(Capture([""], ring.tobytes())):
            self.log.report(FindingCode.RACE, dispatch.op, message)
        return faults

    def _report_faults(self, site: Op, faults: Sequence[Fault]) -> None:
        for fault in faults:
            if fault.kinds & probes.OUT_OF_BOUNDS and Check.BOUNDS in self._checks:
                message = f"{fault.op.name} uses the index {fault.bad_index} where the extent is {fault.extent}"
                self.log.report(FindingCode.OUT_OF_BOUNDS, site, message, [related_place(fault.op, "the access")])
            if fault.kinds & probes.DIVISION_BY_ZERO and Check.DIVISION in self._checks:
                message = f"{fault.op.name} divides by zero"
                self.log.report(FindingCode.DIVISION_BY_ZERO, site, message, [related_place(fault.op, "the division")])

    def _gather_evidence(self, dispatch: Dispatch, kind: NonFinite, output: Summary) -> Evidence:
        """Runs a site again with every float op checked, to tell a value that it makes from one that it passes on."""
        float_inputs = [
            self._summarize(access, dispatch.op)
            for access in cost_of(dispatch).accesses
            if not access.is_write and is_float(element_of(access))
        ]
        launch = self.prepare(dispatch, Instruments(floats=True))
        maker = next((fault.op for fault in self._run(launch) if fault.kinds & kind.fault_bit), None)
        return Evidence(kind, launch.kernel, float_inputs, output, maker)

    def _report_first(self, evidence: Evidence, dispatch: Dispatch, output: Access, count: int) -> None:
        if evidence.is_deliberate():
            return
        kind = evidence.kind
        related = []
        if evidence.maker:
            related.append(related_place(evidence.maker, f"the {kind.name} is made here"))
        elif root := cost_of(dispatch).root:
            related.append(related_place(root, "the kernel's root op"))
        description = describe_first(kind, count, output, self.memory.bytes_of(output.range, dispatch.op))
        self.log.report(kind.code, dispatch.op, f"{description}; {evidence.cause()}", related)


def _output_summary(access: Access, summary: Summary) -> OutputSummary:
    """Returns what a site wrote. A tensor that is only partly written has no figures of its own."""
    if not access.is_exact:
        return OutputSummary(binding=access.binding, type=access.type, count=summary.elements)
    numbers = summary.elements - summary.nans
    return OutputSummary(
        binding=access.binding,
        type=access.type,
        count=summary.elements,
        min=finite_or_text(summary.least) if numbers else None,
        max=finite_or_text(summary.greatest) if numbers else None,
        mean=finite_or_text(summary.total / numbers) if numbers else None,
        nan=summary.nans,
        inf=summary.infinities,
        zero=summary.zeros,
    )
