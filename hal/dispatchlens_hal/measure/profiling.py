"""Times sites on the operands that a real call gives them, and then the whole call."""

import contextlib
from collections.abc import Callable, Sequence
from functools import partial

from dispatchlens_analyses.errors import InputError, ProgramError
from dispatchlens_analyses.host.commands import Command, Dispatch
from dispatchlens_analyses.host.dry_runs import DryRun, dry_run
from dispatchlens_analyses.model.backends import BACKENDS
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.statistics.costs import cost_of
from dispatchlens_analyses.statistics.totals import call_totals
from dispatchlens_analyses.symbolic.nodes import bounds
from dispatchlens_analyses.symbolic.sizes import number_or_none
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.device.device import Device, exact
from dispatchlens_hal.device.instance import Instance, complete_inputs
from dispatchlens_hal.device.launches import Launch
from dispatchlens_hal.device.processor import CommandBuffer
from dispatchlens_hal.device.storage import Bytes
from dispatchlens_hal.jobs import Job, Json, Progress
from dispatchlens_hal.measure.replay import Replay, overwritten_inputs, restorer
from dispatchlens_hal.measure.roofline import MARGIN, placed_under, products_per_lane, roofs
from dispatchlens_hal.measure.sites import Subject, on_synthetic_bindings, place_of, selected, without_site
from dispatchlens_hal.measure.timing import Sampler, no_timing

_SITE_SECONDS, _CALL_SECONDS = (0.004, 0.02), (0.05, 0.2)  # The least and most for a round of samples.
_BATCH_NS, _THREADED_BATCH_NS = 300_000, 1_000_000  # Waking the other threads must be a small part of a sample.
_LATER_ROUNDS, _REVISITED_BELOW_NS = 2, 3e8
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
        self.products: dict[Op, float] = {}  # For each timed site, what its element type does to the compute roof.
        self.samplers: dict[Launch, tuple[Sampler, list[Bytes]]] = {}  # With the inputs that the launch overwrites.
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
            batch_ns = _BATCH_NS if self.threads == 1 else _THREADED_BATCH_NS
            sampler, pieces = Sampler(partial(buffer.run, self.threads), batch_ns), overwritten_inputs(self, command)
            timing = sampler.take(*_SITE_SECONDS, restorer(pieces))
            if self.replay.waves:
                self.samplers[launch] = sampler, pieces
            compile_ns, launch.compiled.compile_ns = launch.compiled.compile_ns, 0
            entry.update(
                timing, status="ok", reason=None, compile_ns=compile_ns, data="synthetic" if self.synthetic else "given"
            )
            self.products[op] = products_per_lane(launch.compiled.schedule)
            self.place_under_roofs(op)
            self.progress({"result": entry})
        else:
            buffer.run(self.threads)

    def place_under_roofs(self, op: Op, are_beaten: bool = False) -> None:
        entry, roof = self.entries[op], roofs(self.threads, are_beaten)
        entry.update(placed_under(roof, entry["flops"], entry["bytes"], entry["median_ns"], self.products[op]))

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
        buffer, restore = CommandBuffer(self.replay.waves), self.replay.restore
        whole = Sampler(partial(buffer.run, self.threads), _THREADED_BATCH_NS)
        timing = whole.take(*_CALL_SECONDS, restore)
        for _ in range(_LATER_ROUNDS if timing["median_ns"] < _REVISITED_BELOW_NS else 0):
            self._revisit(buffer.launches)
            timing = whole.take(*_CALL_SECONDS, restore)
        return timing | {"reason": None}

    def _revisit(self, launches: Sequence[Launch]) -> None:
        """A machine is slow for moments at a time. Samples from other moments put that into the spread."""
        if restore := self.replay.restore:
            restore()
        for launch in launches:
            if launch in self.samplers:
                sampler, pieces = self.samplers[launch]
                self.entries[launch.command.op].update(sampler.take(*_SITE_SECONDS, restorer(pieces)))
            else:
                CommandBuffer([[launch]]).run(self.threads)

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
    are_beaten = any((entry["roof_share"] or 0) > MARGIN for entry in entries)
    for op in device.products:
        device.place_under_roofs(op, are_beaten)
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
    found = dry_run(program, function, {function.symbol or "": [each.outline for each in inputs]})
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
    dry_runs: list[DryRun] = [*(dry_run(program, each) for each in program.initializers), found]
    for each in dry_runs:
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
