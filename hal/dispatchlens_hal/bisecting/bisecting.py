"""Runs a call on our device, and at each site the dumps of its kernel.

With a few kernels, all their dumps run. With many, each `_Effort` gets a call of its own, until one finds a fault.
"""

import contextlib
import functools
import tempfile
import time
from collections.abc import Callable
from enum import IntEnum, auto
from pathlib import Path

import numpy as np

from dispatchlens_analyses.errors import InputError, ProgramError
from dispatchlens_analyses.host.commands import Command, Dispatch
from dispatchlens_analyses.host.lone_exports import without_site
from dispatchlens_analyses.model.executables import Export, enclosing_executable, exports_of
from dispatchlens_analyses.model.kernel_histories import Log, Version
from dispatchlens_analyses.remedies import Remedy, Setting
from dispatchlens_analyses.rewrites.devices import runs_on_cpu
from dispatchlens_analyses.rewrites.reproducers import pieces_of
from dispatchlens_analyses.rewrites.site_text import export_of
from dispatchlens_grammar.document import Document
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.bisecting import on_iree, reporting
from dispatchlens_hal.bisecting.benches import Bench, Verdict
from dispatchlens_hal.bisecting.first_ops import LongRunError, Trace, first_differing_op
from dispatchlens_hal.bisecting.reporting import Subject
from dispatchlens_hal.bisecting.scanning import Blame, Scan
from dispatchlens_hal.bisecting.whole_programs import EarlierDumps, bisect_earlier_dumps
from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.device.device import Device, DeviceOptions, is_stepped
from dispatchlens_hal.device.listeners import CommandRunner
from dispatchlens_hal.device.simulation import raise_if_stopped, simulate
from dispatchlens_hal.iree.tools import IreeError
from dispatchlens_hal.measure.arbitrating import Strictness
from dispatchlens_hal.measure.context import RunContext
from dispatchlens_hal.measure.operands import Observation, copy_of
from dispatchlens_hal.measure.site_on_iree import outputs_on_iree
from dispatchlens_hal.protocol.bisections import LOG_NAME, Bisection, BisectResult
from dispatchlens_hal.protocol.common import Data, StandIn
from dispatchlens_hal.protocol.progress import Activity
from dispatchlens_hal.protocol.requests import BisectRequest

_FEW_KERNELS = 4
_SECONDS_FOR_A_TRACE = 10

_Visit = Callable[[Device, Dispatch], bool]
"""Returns whether it has run the dispatch."""


class _Effort(IntEnum):
    """What must be wrong for the dumps of a kernel to be searched."""

    LAST_DUMP = auto()
    IREE_RESULT = auto()
    NOTHING = auto()


class _Visitor(CommandRunner):
    def __init__(self, device: Device, visit: _Visit) -> None:
        self._device = device
        self._visit = visit

    def run_command(self, command: Command) -> None:
        if isinstance(command, Dispatch) and command.export and self._visit(self._device, command):
            return
        if is_stepped(command):
            raise_if_stopped(command, simulate(command, self._device.memory))
        else:
            self._device.run(self._device.prepare(command))


def bisect(context: RunContext, request: BisectRequest) -> BisectResult:
    with tempfile.TemporaryDirectory(prefix="dispatchlens-") as folder:
        return _Bisector(context, request, Path(folder)).run()


class _Bisector:
    def __init__(self, context: RunContext, request: BisectRequest, folder: Path) -> None:
        self._request = request
        self._folder = folder
        self._deadline = time.monotonic() + request.seconds
        self._subjects: dict[tuple[object, ...], Subject] = {}
        self._stand_ins: set[StandIn] = set()
        self._notes: list[str] = []
        self._files: dict[str, bytes] = {}
        self._context = context
        self._has_host = True
        self._is_cut_short = False
        self._is_given_a_log = request.is_log or request.log is not None
        self._earlier = EarlierDumps()
        if request.log is not None:
            self._log = Log(Document(request.log))
        elif request.is_log:
            document = context.program.chunk.document
            assert isinstance(document, Document)
            self._log = Log(document)
            self._has_host = self._log.host is not None
            if host := self._log.host:
                self._context = RunContext(host, context.kernels, context.roofline, context.progress)
        else:
            self._log = self._compile_log()
        self._names = [name for name in self._log.names if self._is_chosen(name)]

    def run(self) -> BisectResult:
        if not self._names:
            raise InputError("it has no dump of a kernel in code generation" + "".join(f"; {n}" for n in self._notes))
        request = self._request
        if request.is_log and self._has_host and request.only_dump is None:
            self._earlier = bisect_earlier_dumps(self._context, self._log, request)
            self._notes += filter(None, [self._earlier.note])
        has_many = len(self._names) > _FEW_KERNELS and request.only_dump is None
        for effort in _Effort if has_many else (_Effort.NOTHING,):
            if not self._has_found_fault():
                self._visit_kernels(effort)
        reached = {subject.scan.name for subject in self._subjects.values()}
        for name in (name for name in self._names if name not in reached):
            reason = (
                "the fault is there before code generation" if self._earlier.wrong else "the call does not reach it"
            )
            self._subject((name,), name).why_not_run = reason
        return self._result()

    def _is_chosen(self, name: str) -> bool:
        return self._request.kernels is None or name in self._request.kernels

    def _compile_log(self) -> Log:
        """Returns the log of the kernels of the selected sites that the call reaches."""
        dispatches: dict[str, Dispatch] = {}

        def collect(device: Device, dispatch: Dispatch) -> bool:
            if self._request.job.selects(dispatch.op.start):
                try:
                    pieces_of(dispatch)
                    dispatches.setdefault(export_of(dispatch).name, dispatch)
                except ProgramError as error:
                    self._notes.append(f"{export_of(dispatch).reference} was left out: {error.message}")
            return False

        self._call(collect)
        if not dispatches:
            raise InputError(next(iter(self._notes), "the call reaches no dispatch to bisect"))
        self._context.progress(Activity(doing="having IREE print its passes"))
        text, failure = on_iree.log_of(self._context.program, list(dispatches.values()), self._request.tools)
        if failure:
            self._is_cut_short = True
            self._notes.append(f"the log ends early, since {failure}")
        self._files[LOG_NAME] = text
        return Log(Document(text))

    def _call(self, visit: _Visit) -> None:
        job = self._request.job
        device = self._context.new_device(DeviceOptions(job.settings, allows_synthetic=True))
        call = Call(self._context.program, job)
        with device.listening(_Visitor(device, visit)):
            self._context.prepare(device, call).call(call)
        self._stand_ins |= device.memory.stand_ins

    def _visit_kernels(self, effort: _Effort) -> None:
        seen = set()

        def visit(device: Device, dispatch: Dispatch) -> bool:
            name = export_of(dispatch).name
            key = (name, *dispatch.workload)
            if key in seen or name not in self._names or not self._request.job.selects(dispatch.op.start):
                return False
            seen.add(key)
            return self._examine(self._subject(key, name, dispatch), device, dispatch, effort)

        if self._has_host:
            self._call(visit)
            return
        device = self._context.new_device(DeviceOptions(self._request.job.settings, allows_synthetic=True))
        self._stand_ins.add(StandIn.INPUTS)
        for name in self._names:
            first = self._log.first_version(name)
            try:
                if first:
                    visit(device, without_site(first.export))
            except ProgramError as error:
                self._subject((name,), name).why_not_run = self._request.job.terms.advise(
                    error.message, Remedy(Setting.PROGRAM)
                )

    def _subject(self, key: tuple[object, ...], name: str, dispatch: Dispatch | None = None) -> Subject:
        def announce(version: Version) -> None:
            self._context.progress(Activity(doing=f"running dump {version.number} of @{name}"))

        if key not in self._subjects:
            first = self._log.first_version(name)
            export = dispatch.export if dispatch else first.export if first else None
            scan = Scan(self._log, name, self._deadline, announce)
            self._subjects[key] = Subject(scan, export.reference if export else f"@{name}", dispatch)
        return self._subjects[key]

    def _examine(self, subject: Subject, device: Device, dispatch: Dispatch, effort: _Effort) -> bool:
        scan, request = subject.scan, self._request
        first = scan.first_comparable()
        if first is None:
            return False
        judge_iree = self._observer(device, dispatch)
        bench = Bench(device, dispatch, first.export, Strictness(request.rtol, request.atol))
        subject.caveat = bench.caveat
        if request.only_dump is not None:
            scan.run_one(bench, request.only_dump)
            return True
        is_thorough = effort is _Effort.NOTHING
        if is_thorough or scan.is_last_wrong(bench, samples=True):
            scan.search(bench)
        if effort >= _Effort.IREE_RESULT and subject.on_iree is None and not self._has_found_fault():
            subject.on_iree = judge_iree(bench, scan)
        # What IREE's own code does not clear may be wrong in a workgroup that was not sampled.
        status = subject.on_iree.status if subject.on_iree else None
        if not scan.blame and (status == "wrong" or (status == "skipped" and is_thorough)):
            scan.search(bench)
            scan.search_all_workgroups(bench)
        if scan.blame and not request.stops_at_fault:
            scan.follow_fault(bench)
            subject.differing_op = _differing_op(bench, scan.blame)
        if subject.has_fault:
            subject.why_not_run = "it was not needed to find the fault"
        return True

    def _observer(self, device: Device, dispatch: Dispatch) -> Callable[[Bench, Scan], Verdict]:
        """Copies the inputs of a dispatch that is yet to run. Returns what judges IREE's own code on them."""
        try:
            if not self._has_host:
                raise ProgramError("the log has no program to run it in")
            if not self._request.tools.device and not runs_on_cpu(self._context.program):
                raise ProgramError("it needs a GPU, and no device was named")
            device.prepare(dispatch)  # This makes up the weights that are missing.
            pieces = pieces_of(dispatch)
        except ProgramError as error:
            skipped = Verdict("skipped", error.message)
            return lambda bench, scan: skipped
        inputs = [copy_of(device.memory, dispatch, piece) for piece in pieces.inputs]
        observation = Observation(dispatch, export_of(dispatch), inputs, [], pieces.outputs, device.memory.data)
        return functools.partial(self._verdict_on_iree, observation)

    def _verdict_on_iree(self, observation: Observation, bench: Bench, scan: Scan) -> Verdict:
        program, tools = self._context.program, self._request.tools
        self._context.progress(Activity(doing=f"running IREE's code for @{scan.name}"))
        try:
            if self._is_cut_short:
                raise ProgramError("IREE cannot compile the program")
            if not bench.is_laid_out_as_on_iree:
                raise ProgramError("its tensors are laid out in another way on our device")
            if self._is_given_a_log:
                arrays = on_iree.outputs_of_translated(program, observation, _translated(scan), tools, self._folder)
            else:
                arrays = outputs_on_iree(program, observation, tools, self._folder)
            results = {piece: array.ravel().view(np.uint8) for piece, array in zip(observation.output_pieces, arrays)}
            return bench.verdict_on(results)
        except IreeError as error:
            return Verdict("wrong" if error.cause.startswith("iree-run-module crashed") else "skipped", error.cause)
        except ProgramError as error:
            return Verdict("skipped", error.message)

    def _has_found_fault(self) -> bool:
        return bool(self._earlier.wrong) or any(subject.has_fault for subject in self._subjects.values())

    def _result(self) -> BisectResult:
        subjects = list(self._subjects.values())
        dumps = reporting.judged_dumps(subjects, self._request.only_dump)
        blames = [(subject, subject.scan.blame) for subject in subjects if subject.scan.blame]
        first_wrong = self._earlier.wrong
        self._files |= self._earlier.files
        if blames and not first_wrong:
            subject, blame = min(blames, key=lambda pair: pair[1].wrong.number)
            first_wrong, files = reporting.wrong_dump(subject, blame, self._is_given_a_log)
            self._files |= files
        conclusion = "pass" if first_wrong else reporting.conclusion_without_pass(subjects, dumps)
        bisection = Bisection(
            conclusion="unknown" if conclusion == "none" and self._is_cut_short else conclusion,
            first_wrong=first_wrong,
            dumps=[*self._earlier.rows, *dumps],
            kernels=[reporting.judged_kernel(subject, self._has_host) for subject in subjects],
            data=Data.SYNTHETIC if self._stand_ins else Data.GIVEN,
            synthetic=sorted(self._stand_ins),
            notes=list(dict.fromkeys(self._notes)),
        )
        return BisectResult(bisection=bisection, files=self._files)


def _translated(scan: Scan) -> Export:
    """Returns a kernel in the last executable that has it translated. Raises `ProgramError` if the log has none."""
    for version in scan.versions(from_the_end=True):
        function = version.export.function
        if version.is_translated and function and (executable := enclosing_executable(function)):
            return next(export for export in exports_of(executable) if export.name == scan.name)
    raise ProgramError("the log does not have its translated executable")


def _differing_op(bench: Bench, blame: Blame) -> Op | None:
    def trace_of(version: Version) -> Trace:
        trace = Trace()
        with contextlib.suppress(LongRunError):
            bench.run(version.export, True, _SECONDS_FOR_A_TRACE, trace)
        return trace

    try:
        return first_differing_op(trace_of(blame.right), trace_of(blame.wrong))
    except ProgramError:
        return None
