"""A run that looks for NaNs and Infs, bad indices and divisors, unwritten memory, races and uses after a release."""

from collections.abc import Iterable, Iterator, Sequence

from dispatchlens_analyses.effects.costs import Access, cost_of, parameter_values
from dispatchlens_analyses.errors import InputError, ProgramError
from dispatchlens_analyses.host.commands import Command, Dispatch, Event
from dispatchlens_analyses.kernels.ir import Kernel, Loop, all_statements
from dispatchlens_analyses.model.dispatchables import Dispatchable, dispatchables
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.types import is_float
from dispatchlens_hal.compiler import probes
from dispatchlens_hal.compiler.marking import stated_loops
from dispatchlens_hal.compiler.target import Instruments
from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.device.device import DeviceOptions, is_stepped
from dispatchlens_hal.device.launches import CommandLaunch, Launch
from dispatchlens_hal.device.listeners import CommandRunner
from dispatchlens_hal.device.memory import OutOfBoundsError
from dispatchlens_hal.measure.context import RunContext
from dispatchlens_hal.measure.probe_words import Fault, ProbeWords
from dispatchlens_hal.measure.replay import Snapshot, overwritten_inputs
from dispatchlens_hal.measure.sanitizer.finding_log import FindingLog, related_place
from dispatchlens_hal.measure.sanitizer.first_values import values_at_first
from dispatchlens_hal.measure.sanitizer.kernel_checks import broken_promises, has_promise_on_data
from dispatchlens_hal.measure.sanitizer.memory_checks import MemoryChecks
from dispatchlens_hal.measure.sanitizer.non_finite import NonFinite, NonFiniteCheck, Output, first_holding
from dispatchlens_hal.measure.sanitizer.scanning import Scanner
from dispatchlens_hal.measure.sanitizer.touches import Marker
from dispatchlens_hal.protocol.common import finite_or_text
from dispatchlens_hal.protocol.findings import (
    Check,
    ElementValues,
    FindingCode,
    OutputSummary,
    SanitizedSite,
    SanitizeResult,
    UncheckedSite,
)
from dispatchlens_hal.protocol.requests import SanitizeRequest

_UNDECIDED = "it reads bytes that may be left from a dead tensor; check the input program or its flow phase to know"


def sanitize(context: RunContext, request: SanitizeRequest) -> SanitizeResult:
    """Returns the faults of one call. If the call cannot go on, that is a finding too."""
    call = Call(context.program, request.job)
    sanitizer = _Sanitizer(context, request)
    log = sanitizer.log
    instance = context.prepare(sanitizer.device, call)
    stopped = None
    try:
        with sanitizer.device.listening(sanitizer):
            sanitizer.memory_checks.check_results(call.function, instance.call(call))
    except OutOfBoundsError as error:
        stopped = error.message
        related = [related_place(op, "in the kernel") for op in error.related]
        log.report(FindingCode.OUT_OF_BOUNDS, error.op or call.function, f"{stopped}; the run stops here", related)
    except ProgramError as error:
        if isinstance(error, InputError) and not log.in_text_order():
            raise
        stopped = error.with_line(request.job.terms)
        log.report(
            FindingCode.RUN_FAILED, error.op or call.function, request.job.terms.advise(error.message, error.remedy)
        )
    why_not_run = "the run stopped before it" if stopped else call.why_unreached
    return SanitizeResult(
        function=call.function.symbol,
        data=sanitizer.device.memory.data,
        checks=sorted(request.checks),
        stopped=stopped,
        findings=log.in_text_order(),
        first_values=list(sanitizer.first_values.values()),
        sites=list(sanitizer.sites.values()),
        skipped=list(sanitizer.skipped_sites(dispatchables(context.program), why_not_run)),
        undecided=[
            UncheckedSite(line=op.line, offset=op.start, symbol=symbol, reason=_UNDECIDED)
            for op, symbol, _ in context.selected(request.job)
            if op in sanitizer.memory_checks.undecided
        ],
        device_ns=sanitizer.device_ns,
    )


class _Sanitizer(CommandRunner):
    """Runs one command at a time, and checks each execution of the selected sites."""

    def __init__(self, context: RunContext, request: SanitizeRequest) -> None:
        checks = request.checks
        instruments = Instruments(checks=bool(checks & {Check.BOUNDS, Check.DIVISION}), floats=Check.NAN in checks)
        self.device = context.new_device(
            DeviceOptions(request.job.settings, allows_synthetic=True, instruments=instruments)
        )
        self.log = FindingLog()
        self.sites: dict[Op, SanitizedSite] = {}
        self.first_values: dict[FindingCode, ElementValues] = {}
        self.memory_checks = MemoryChecks(Marker(self.device.memory, context.kernels), self.log, checks)
        self._non_finite = NonFiniteCheck(self.log)
        self._omissions: dict[Op, str] = {}  # What was not checked at a site that has run.
        self._job = request.job
        self._checks = checks
        self._scanner = Scanner(context.kernels)
        self._kernel_ns = 0

    @property
    def device_ns(self) -> int:
        """Returns the time spent in kernels and in the scans of their results."""
        return self._kernel_ns + self._scanner.nanoseconds

    def skipped_sites(self, sites: Iterable[Dispatchable], why_not_run: str) -> Iterator[UncheckedSite]:
        """Yields each site at which any check that was asked for was not made."""
        for op, symbol, _ in sites:
            reason = self._omissions.get(op) if op in self.sites else why_not_run
            if not self._job.selects(op.start):
                reason = "it is not selected"
            if reason:
                yield UncheckedSite(line=op.line, offset=op.start, symbol=symbol, reason=reason)

    def before_call(self) -> None:
        self.memory_checks.end_loading()

    def after_event(self, event: Event) -> None:
        # Which bytes a command touches is known once it has run. A race may be why the run stops.
        self.memory_checks.take(event)

    def on_broken_promise(self, op: Op, message: str) -> None:
        if Check.BOUNDS in self._checks:
            self.log.report(FindingCode.OUT_OF_BOUNDS, op, message)

    def run_command(self, command: Command) -> None:
        is_selected = self._job.selects(command.op.start)
        if isinstance(command, Dispatch) and is_stepped(command):
            self._simulate(command, is_selected)
            return
        if isinstance(command, Dispatch) and is_selected and Check.BOUNDS in self._checks:
            self._check_promises(command)  # First, since a broken one may be why the launch is refused.
        launch = self.device.prepare(command)
        self.memory_checks.before_launch(command, launch, is_selected)
        if isinstance(command, Dispatch) and is_selected:
            self._run_checked(command, launch)
        else:
            self._run(launch)

    def _simulate(self, dispatch: Dispatch, is_selected: bool) -> None:
        from dispatchlens_hal.measure.sanitizer import simulated  # Few runs need the stepper.

        checks = simulated.SimulatedChecks(
            self.device.memory, self.memory_checks, self._scanner, self.log, self._checks
        )
        outputs = checks.run(dispatch, is_selected)
        op = dispatch.op
        if is_selected and op not in self.sites:
            self.sites[op] = SanitizedSite(line=op.line, offset=op.start, outputs=list(map(_output_summary, outputs)))
            if Check.NAN in self._checks:
                self._omissions[op] = simulated.SWALLOWED_NOT_CHECKED

    def _check_promises(self, dispatch: Dispatch) -> None:
        if export := dispatch.export:
            for op, message in broken_promises(export, parameter_values(dispatch, export.kernel)):
                self.log.report(FindingCode.OUT_OF_BOUNDS, dispatch.op, message, [related_place(op, "the promise")])

    def _run(self, launch: Launch) -> ProbeWords:
        """Runs a launch, and returns what its instruments report."""
        words = ProbeWords(None, origins=launch.kernel.origins)
        launch.probes = words.words
        self._kernel_ns += self.device.run(launch)
        return words

    def _run_checked(self, dispatch: Dispatch, launch: CommandLaunch) -> None:
        op = dispatch.op
        checks_floats = Check.NAN in self._checks
        inputs = Snapshot(overwritten_inputs(self.device.memory, dispatch) if checks_floats else ())
        words = self._run(launch)
        self._report_faults(op, words.faults())

        outputs = [self._output_of(dispatch, write) for write in cost_of(dispatch).writes if checks_floats]
        if op not in self.sites:
            self.sites[op] = SanitizedSite(line=op.line, offset=op.start, outputs=list(map(_output_summary, outputs)))
            if omission := self._omission_at(dispatch, launch.kernel):
                self._omissions[op] = omission
        if checks_floats and (suspects := self._non_finite.suspects(launch, words, outputs)):
            self._find_makers(dispatch, suspects, inputs, outputs)

    def _omission_at(self, dispatch: Dispatch, kernel: Kernel) -> str | None:
        """Returns which check cannot be made in full at a site, and why."""
        if not self.memory_checks.is_complete(dispatch) and self._checks & {Check.RACE, Check.UNINITIALIZED}:
            return "an index that a reduction carries is not checked for races and unwritten memory"
        if dispatch.export and has_promise_on_data(dispatch.export) and Check.BOUNDS in self._checks:
            return "a util.assume.int of a value that the kernel computes is not checked"
        loops = [loop for loop in all_statements(kernel.statements) if isinstance(loop, Loop) and loop.is_stated]
        if len(loops) > len(stated_loops(kernel)) and Check.RACE in self._checks:
            return "an scf.forall inside another loop is not checked for races"
        return None

    def _output_of(self, dispatch: Dispatch, access: Access) -> Output:
        data = self.device.memory.bytes_of(access.range, dispatch.op)
        touched = self.memory_checks.touched(dispatch, access)
        if touched is not None and touched.all():
            touched = None
        written = data if touched is None else data[touched]
        return Output(access, data, touched, self._scanner.summarize(written, access.element))

    def _report_faults(self, site: Op, faults: Sequence[Fault]) -> None:
        for fault in faults:
            if fault.kinds & probes.OUT_OF_BOUNDS and Check.BOUNDS in self._checks:
                message = f"{fault.op.name} uses the index {fault.bad_index} where the extent is {fault.extent}"
                self.log.report(FindingCode.OUT_OF_BOUNDS, site, message, [related_place(fault.op, "the access")])
            if fault.kinds & probes.DIVISION_BY_ZERO and Check.DIVISION in self._checks:
                message = f"{fault.op.name} divides by zero"
                self.log.report(FindingCode.DIVISION_BY_ZERO, site, message, [related_place(fault.op, "the division")])

    def _find_makers(
        self, dispatch: Dispatch, suspects: Sequence[NonFinite], inputs: Snapshot, outputs: Sequence[Output]
    ) -> None:
        """Runs a site again to find the ops that make its NaNs or Infs, and then puts its first results back."""
        results = Snapshot(output.data for output in outputs)
        inputs.restore()
        inputs_hold_inf = self._reads_an_inf(dispatch)
        words = self._run(self.device.prepare(dispatch, Instruments(blames=True)))
        results.restore()
        for kind in suspects:
            self._non_finite.report(kind, dispatch, words.blame(kind.blame_slot), outputs, inputs_hold_inf)
            output = first_holding(kind, outputs)
            # One that reaches memory takes the place of an earlier one that was swallowed.
            if self.log.has(kind.code, dispatch.op) and (output or kind.code not in self.first_values):
                position = output.first(kind) if output else None
                inputs.restore()
                self.first_values[kind.code] = values_at_first(self.device, dispatch, kind, position)
                results.restore()

    def _reads_an_inf(self, dispatch: Dispatch) -> bool:
        return any(
            self._scanner.summarize(self.device.memory.bytes_of(read.range, dispatch.op), read.element).infinities
            for read in cost_of(dispatch).reads
            if is_float(read.element)
        )


def _output_summary(output: Output) -> OutputSummary:
    """Returns the figures of the elements that a site wrote."""
    summary = output.summary
    numbers = summary.elements - summary.nans
    return OutputSummary(
        binding=output.access.binding,
        type=output.access.type,
        count=summary.elements,
        min=finite_or_text(summary.least) if numbers else None,
        max=finite_or_text(summary.greatest) if numbers else None,
        mean=finite_or_text(summary.total / numbers) if numbers else None,
        nan=summary.nans,
        inf=summary.infinities,
        zero=summary.zeros,
    )
