"""Times sites on the operands that a real call gives them, and then the whole call."""

import contextlib
from collections.abc import Callable, Sequence

from dispatchlens_analyses.errors import InputError, ProgramError
from dispatchlens_analyses.host.commands import Command, Dispatch
from dispatchlens_analyses.host.survey import Survey, survey
from dispatchlens_analyses.model.backends import BACKENDS
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.statistics.costs import cost_of
from dispatchlens_analyses.statistics.totals import call_totals
from dispatchlens_analyses.symbolic.nodes import bounds
from dispatchlens_analyses.symbolic.sizes import number_or_none
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.device.device import Device, exact
from dispatchlens_hal.device.instance import Instance, complete_inputs
from dispatchlens_hal.device.processor import CommandBuffer
from dispatchlens_hal.jobs import Job, Json, Progress
from dispatchlens_hal.measure.replay import Replay, overwritten_inputs, restorer
from dispatchlens_hal.measure.roofline import placed_under, roofs
from dispatchlens_hal.measure.sites import Subject, on_synthetic_bindings, place_of, selected, without_site
from dispatchlens_hal.measure.timing import measure, no_timing

_LONG_CALL_FLOPS = 100e9  # Beyond this, selected sites are timed without running the call up to them.


def new_entry(subject: Subject, reason: str) -> Json:
    figures = (
        "workload",
        "constants",
        "calls",
        "compile_ns",
        "flops",
        "bytes",
        "bound",
        "roof_ns",
        "roof_share",
        "share",
        "data",
    )
    return {
        **place_of(subject.op),
        "symbol": subject.symbol,
        "status": "skipped",
        "reason": reason,
        **no_timing(),
        "at_load": False,
        **dict.fromkeys(figures),
    }


def describe(entry: Json, dispatch: Dispatch) -> None:
    cost = cost_of(dispatch)
    entry.update(workload=list(map(number_or_none, dispatch.workload)), constants=dispatch.push_constants)
    entry.update(flops=number_or_none(cost.flops), bytes=number_or_none(cost.bytes))


class _Profiler(Device):
    allows_synthetic = True

    def __init__(self, job: Job, entries: dict[Op, Json], progress: Progress) -> None:
        super().__init__(job.settings)
        self.avoided, self.entries, self.progress = job.avoided, entries, progress
        self.replay = Replay()
        self._announced: set[Op] = set()
        self.done = 0

    def execute(self, stretches: Sequence[Sequence[Command]]) -> None:
        for wave in stretches:
            self.replay.start_wave(self)
            for command in wave:
                self.step(command)

    def step(self, command: Command) -> None:
        """Runs a command. A kernel that cannot run leaves synthetic results, so that the later ones can be timed."""
        op, entry = command.op, self.entries.get(command.op) if isinstance(command, Dispatch) else None
        is_first = entry is not None and entry["calls"] is None
        if op not in self._announced:
            self._announced.add(op)
            self.progress(
                {
                    "doing": "timing" if entry else "running",
                    **place_of(op),
                    "done": self.done,
                    "total": len(self.entries),
                }
            )
        if entry is not None and isinstance(command, Dispatch):
            entry["calls"] = (entry["calls"] or 0) + 1
            if is_first:
                describe(entry, command)
                entry["at_load"] = self.call == 0
                self.done += 1
        try:
            if op.start in self.avoided:
                raise ProgramError(self.avoided[op.start])
            launch = self.launch(command)
        except InputError:
            raise
        except ProgramError as error:
            self._fail(command, entry, error)
            return
        self.replay.add(self, launch)
        buffer = CommandBuffer([[launch]])
        if entry is not None and is_first:
            restore = restorer(overwritten_inputs(self, command))
            timing = measure(
                lambda batch: buffer.run(self.threads, batch),
                restore,
                0.012,
                0.08,
                300_000 if self.threads == 1 else 1_500_000,
            )
            compile_ns, launch.compiled.compile_ns = launch.compiled.compile_ns, 0
            entry.update(
                timing, status="ok", reason=None, compile_ns=compile_ns, data="synthetic" if self.synthetic else "given"
            )
            entry.update(placed_under(roofs(self.threads), entry["flops"], entry["bytes"], timing["median_ns"]))
            self.progress({"result": entry})
        else:
            buffer.run(self.threads)

    def _fail(self, command: Command, entry: Json | None, error: ProgramError) -> None:
        if entry is not None:
            entry.update(no_timing(), status="failed", reason=error.with_line(), cause=error.op and place_of(error.op))
        self.replay.give_up(f"the command at line {command.op.line} cannot run: {error.with_line()}")
        for access in cost_of(command).accesses:
            if access.is_write:
                with contextlib.suppress(ProgramError):
                    allocation, start, end = exact(access.range, command.op)
                    self.storage_of(allocation).missing.append((start, end))
        self.synthetic.add("results")

    def total(self) -> Json:
        """The call's commands are replayed as one buffer, so that our host evaluator is not timed."""
        if not self.replay.waves:
            return no_timing() | {"reason": self.replay.why_not or "the call runs no command"}
        self.progress({"doing": "timing the whole call", "done": self.done, "total": len(self.entries)})
        buffer = CommandBuffer(self.replay.waves)
        return measure(lambda batch: buffer.run(self.threads, batch), self.replay.restore, 0.1, 0.6, 1_000_000) | {
            "reason": None
        }

    def time_apart(self, op: Op, dispatch: Callable[[], Dispatch], calls: int | None, at_load: bool = False) -> None:
        entry = self.entries[op]
        try:
            self.step(dispatch())
        except ProgramError as error:
            entry.update(status="failed", reason=error.with_line(), cause=error.op and place_of(error.op))
        entry.update(calls=calls, at_load=at_load)


def profile(program: Program, job: Job, progress: Progress) -> Json:
    subjects = selected(program, job)
    function = program.entry_point(job.function) if program.sites or not program.executables else None
    reason = f"a call of @{function.symbol} does not reach it" if function else ""
    device = _Profiler(job, {subject.op: new_entry(subject, reason) for subject in subjects}, progress)
    progress({"doing": "compiling"})
    if function is None:
        device.replay.give_up("the file has no host code")
        for op, _, export in subjects:
            device.time_apart(op, lambda: without_site(export), None) if export else None
    else:
        _profile_call(program, function, job, device)
    total = device.total()
    entries = list(device.entries.values())
    add_shares(entries, total["median_ns"] if job.selection is not None else None)
    return {
        "schema": 1,
        "function": function and function.symbol,
        "backend": {
            "name": "numba",
            "label": BACKENDS["numba"].label,
            "threads": device.threads,
            "cpu": device.target.cpu,
        },
        "data": "synthetic" if device.synthetic else "given",
        "synthetic": sorted(device.synthetic),
        "roofs": roofs(device.threads),
        "total": total,
        "dispatches": entries,
    }


def add_shares(entries: Sequence[Json], whole: float | None) -> None:
    """Of the given time of the whole call, or else of the sum over these sites."""
    timed = [each for each in entries if each["status"] == "ok" and not each["at_load"] and each["calls"]]
    whole = whole or sum(each["median_ns"] * each["calls"] for each in timed)
    for each in timed if whole else ():
        each["share"] = round(min(each["median_ns"] * each["calls"] / whole, 1), 4)


def _profile_call(program: Program, function: Op, job: Job, device: _Profiler) -> None:
    inputs = complete_inputs(program, function, job.inputs)
    found = survey(program, function, {function.symbol or "": [each.outline for each in inputs]})
    instance = Instance(program, device)
    if job.selection is not None and bounds(call_totals(found).flops)[0] > _LONG_CALL_FLOPS:
        why = "the call is too long to run for a selection"
    else:
        instance.prepare(function, inputs)
        try:
            instance.call(function, inputs)
            return
        except InputError:
            raise
        except ProgramError as error:
            why = f"the call stops: {error.with_line()}"
    device.replay.give_up(why)
    surveys: list[Survey] = [*(survey(program, each) for each in program.initializers), found]
    for each in surveys:
        for op, dispatches in each.dispatches.items():
            if op in device.entries and device.entries[op]["calls"] is None:
                calls = number_or_none(sum((dispatch.times for dispatch in dispatches), 0))
                device.time_apart(
                    op, lambda: on_synthetic_bindings(dispatches[0], each.symbols), calls, each is not found
                )
    for entry in (
        each for each in device.entries.values() if each["status"] == "skipped" and (found.gaps or found.failure)
    ):
        entry["reason"] = why
