"""Our own device as a backend: times sites on the operands that a real call gives them, and then the whole call."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Sequence
from weakref import WeakKeyDictionary

from msgspec import UNSET
from msgspec.structs import replace

from dispatchlens_analyses.effects.costs import cost_of
from dispatchlens_analyses.effects.totals import call_totals
from dispatchlens_analyses.errors import InputError, ProgramError
from dispatchlens_analyses.host.commands import Command, Dispatch
from dispatchlens_analyses.host.lone_exports import without_site
from dispatchlens_analyses.host.values import Range
from dispatchlens_analyses.model.dispatchables import Dispatchable
from dispatchlens_analyses.remedies import Terms
from dispatchlens_analyses.statistics.gpu_targets import gpu_targets
from dispatchlens_analyses.symbolic.nodes import bounds
from dispatchlens_grammar.origins import cited_line
from dispatchlens_grammar.positions import cited
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.arrays import Bytes
from dispatchlens_hal.backends.registry import BackendInfo
from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.device.device import Device, DeviceOptions
from dispatchlens_hal.device.launches import CommandLaunch
from dispatchlens_hal.device.listeners import CommandRunner
from dispatchlens_hal.device.processor import CommandBuffer
from dispatchlens_hal.device.storage import LOAD_TIME, Gap
from dispatchlens_hal.measure.context import ProgressNotes, RunContext
from dispatchlens_hal.measure.in_call import InCallTimer
from dispatchlens_hal.measure.replay import Replay, overwritten_inputs
from dispatchlens_hal.measure.roofline import SiteDemand, beats_a_roof, operations_per_lane, placed_under
from dispatchlens_hal.measure.site_profiles import calls_in, untimed_sites, with_shares, with_work
from dispatchlens_hal.measure.site_samplers import THREADED_BATCH_NS, SiteSampler, WorkKeys
from dispatchlens_hal.measure.stand_alone import on_synthetic_bindings
from dispatchlens_hal.measure.timing import RoundLength, Sampler, with_timing
from dispatchlens_hal.protocol.common import BackendDescription, Place, StandIn
from dispatchlens_hal.protocol.profiles import CallTiming, Profile, SiteProfile, Status, Timing
from dispatchlens_hal.protocol.progress import Activity, ProfileBegun, SiteTimed
from dispatchlens_hal.protocol.requests import ProfileRequest

_CALL_ROUND = RoundLength(least_seconds=0.05, most_seconds=0.2)
_LATER_ROUNDS = 2
_LATER_ROUNDS_BELOW_NS = 3e8  # A longer call gets only one round.
_LONG_CALL_FLOPS = 100e9  # Beyond this, selected sites are timed without running the call up to them.


def profile(context: RunContext, request: ProfileRequest, backend: BackendInfo) -> Profile:
    """Returns the times of the selected sites and of the whole call."""
    program = context.program
    job = request.job
    selected = context.selected(job)
    has_only_executables = bool(program.executables) and not program.sites
    call = None if has_only_executables else Call(program, job)
    profiler = _Profiler(context, request, untimed_sites(selected, call.why_unreached if call else ""))
    untimed = Profile(
        function=call.function.symbol if call else None,
        inputs=list(map(str, call.inputs)) if call else [],
        backend=BackendDescription(
            name=backend.name, label=backend.label, threads=profiler.device.threads, cpu=profiler.device.target.cpu
        ),
        data=profiler.memory.data,
        gpu_targets=gpu_targets(program),
        total=CallTiming(),
        dispatches=list(profiler.sites.values()),
    )
    context.progress(ProfileBegun(profile=untimed))
    if call:
        _time_sites(context, profiler, call, is_selection=job.selection is not None)
    else:
        _time_exports(context, profiler, selected)
    total = profiler.time_whole_call()
    return replace(
        untimed,
        # The times of a selection do not add up to the call's.
        dispatches=with_shares(
            profiler.final_sites(), None if job.selection is None else total.median_ns, total.transfers_ns or 0
        ),
        data=profiler.memory.data,
        synthetic=sorted(profiler.memory.stand_ins),
        roofs=UNSET if untimed.gpu_targets else context.roofline.roofs(profiler.device.threads),
        total=total,
    )


class _Profiler(CommandRunner):
    """Runs one command at a time, and times the first execution of each selected site."""

    def __init__(self, context: RunContext, request: ProfileRequest, sites: dict[Op, SiteProfile]) -> None:
        self.device = Device(DeviceOptions(request.job.settings, allows_synthetic=True), context.kernels)
        self.progress = context.progress
        self.sites = sites
        self.memory = self.device.memory
        self.replay = Replay(self.memory)
        self.terms = request.job.terms
        self._roofline = context.roofline
        self._has_roofs = not gpu_targets(context.program)  # This machine's would be taken for the GPU's.
        self._crashes = {site.offset: site.message for site in request.crashed}
        self._sites_reached = 0
        self._demands: dict[Op, SiteDemand] = {}  # Of each timed site.
        # Each sampler, with the inputs that its site overwrites. The keys are weak, since the replay may be given up.
        self._samplers: WeakKeyDictionary[CommandLaunch, tuple[SiteSampler, list[Bytes]]] = WeakKeyDictionary()
        self._work_keys = WorkKeys()
        self._samplers_by_work: dict[Hashable, SiteSampler] = {}

    def activity_at(self, command: Command) -> Activity:
        doing = "timing" if self._is_selected(command) else "running"
        return Activity(doing=doing, place=Place.of(command.op), done=self._sites_reached, total=len(self.sites))

    def run_command(self, command: Command) -> None:
        is_first_execution = False
        if isinstance(command, Dispatch) and self._is_selected(command):
            is_first_execution = self.sites[command.op].calls is None
            self._count_execution(command)
        if crash := self._crashes.get(command.op.start):
            self._skip(command, ProgramError(crash))
            return
        try:
            launch = self.device.prepare(command)
        except InputError:
            raise
        except ProgramError as error:
            self._skip(command, error)
            return
        self.replay.before_launch(command, launch)
        if is_first_execution:
            self._time(command, launch)
        else:
            self.device.run(launch)

    def time_outside_call(
        self, op: Op, make_dispatch: Callable[[], Dispatch], calls: int | None, at_load: bool
    ) -> None:
        """Times a site outside any call. If its dispatch cannot be made or run, the site has failed."""
        try:
            dispatch = make_dispatch()
            self.progress(self.activity_at(dispatch))
            self.run_command(dispatch)
        except ProgramError as error:
            self.sites[op] = _failed(self.sites[op], error, self.terms)
        self.sites[op] = replace(self.sites[op], calls=calls, at_load=at_load)

    def time_whole_call(self) -> CallTiming:
        """Replays the call's commands as one buffer, so that our host evaluator is not timed."""
        if not self.replay.waves:
            return CallTiming(reason=self.replay.why_not or "the call runs no command")
        self.progress(Activity(doing="timing the whole call", done=self._sites_reached, total=len(self.sites)))
        self.device.launcher.compile_for_kept_weights(launch.command for launch in self.replay.launches)
        waves = [list(map(self.device.launcher.with_kept_weights, wave)) for wave in self.replay.waves]
        buffer = CommandBuffer(waves)
        sampler = Sampler(THREADED_BATCH_NS)
        in_call = InCallTimer(waves, buffer, self.device.threads)
        restore = self.replay.snapshot.restorer
        # Other processes slow the machine in bursts. Rounds at different moments let the spread show that.
        for later_rounds in range(1 + _LATER_ROUNDS):
            if later_rounds:
                self._time_sites_again()
            timing = sampler.take_round(functools.partial(buffer.run, self.device.threads), _CALL_ROUND, restore)
            in_call.take_round(timing.median_ns or 0, restore)
            if (timing.median_ns or 0) >= _LATER_ROUNDS_BELOW_NS:
                break
        times = in_call.medians()
        noisy_ops = in_call.noisy_ops()
        for op, site in self.sites.items():
            if op in times and site.calls and not site.at_load:
                is_noisy = op in noisy_ops or timing.noisy
                self.sites[op] = replace(site, in_call_ns=round(times[op] / site.calls, 1), in_call_noisy=is_noisy)
        transfers = {launch.command.op for launch in self.replay.launches if not launch.command.export}
        transfers_ns = round(sum(map(times.__getitem__, transfers)), 1)
        return with_timing(
            CallTiming(transfers_ns=transfers_ns, packed_bytes=self.device.launcher.kept_weights.byte_count), timing
        )

    def final_sites(self) -> list[SiteProfile]:
        """Returns the entries, placed under the roofs by their final times."""
        roofs = functools.partial(self._roofline.roofs, self.device.threads)
        if any(beats_a_roof(roofs(), self.sites[op], demand) for op, demand in self._demands.items()):
            self._roofline.remeasure(self.device.threads)
        for op in self._demands:
            self._place_under_roofs(op)
        return list(self.sites.values())

    def _is_selected(self, command: Command) -> bool:
        return isinstance(command, Dispatch) and command.op in self.sites

    def _count_execution(self, dispatch: Dispatch) -> None:
        site = self.sites[dispatch.op]
        if site.calls is None:
            self._sites_reached += 1
            site = replace(with_work(site, dispatch), calls=1, at_load=self.memory.is_loading)
        else:
            site = replace(site, calls=site.calls + 1)
        self.sites[dispatch.op] = site

    def _time(self, command: Command, launch: CommandLaunch) -> None:
        """Takes a site's first round of samples, and leaves memory as one execution would."""
        op = command.op
        work = self._work_keys.key_of(command, launch)
        if sampler := self._samplers_by_work.get(work):
            sampler.ops.append(op)
            self.device.run(launch)
        else:
            sampler = self._samplers_by_work[work] = SiteSampler(op, self.device.threads)
            overwritten = overwritten_inputs(self.memory, command)
            sampler.take_round(launch, overwritten)
            self._samplers[launch] = (sampler, overwritten)
        weight_bytes = sum(bounds(read.size).low for read in cost_of(command).reads if self._is_weight(read.range))
        self.sites[op] = replace(
            with_timing(self.sites[op], sampler.timing),
            timed_at=None if sampler.ops[0] is op else sampler.ops[0].line,
            status=Status.OK,
            reason=None,
            compile_ns=launch.compiled.compile_ns,
            scalar_reason=launch.compiled.scalar_reason,
            data=self.memory.data,
        )
        launch.compiled.compile_ns = 0  # Later sites that share the kernel get it for free.
        if self._has_roofs:
            self._demands[op] = SiteDemand(operations_per_lane(launch.compiled), weight_bytes)
            self._place_under_roofs(op)
        self.progress(SiteTimed(site=self.sites[op], synthetic=sorted(self.memory.stand_ins)))

    def _time_sites_again(self) -> None:
        """Goes through the call once more, and adds a round of samples at each timed site."""
        self.replay.snapshot.restore()
        for launch in self.replay.launches:
            if launch in self._samplers:
                sampler, overwritten = self._samplers[launch]
                sampler.take_round(launch, overwritten)
                self.sites |= {op: with_timing(self.sites[op], sampler.timing) for op in sampler.ops}
            else:
                self.device.run(launch)

    def _place_under_roofs(self, op: Op) -> None:
        roofs = self._roofline.roofs(self.device.threads)
        self.sites[op] = placed_under(roofs, self.sites[op], self._demands[op])

    def _is_weight(self, buffer_range: Range) -> bool:
        """Returns whether a range holds a constant, or something that the initializers made and no call changes."""
        allocation = buffer_range.allocation
        is_from_load = self.memory.storage_of(allocation).call == LOAD_TIME
        return is_from_load and allocation.kind not in ("input", "variable")

    def _skip(self, command: Command, error: ProgramError) -> None:
        """Skips a command that cannot run. Later commands read synthetic values in place of its results."""
        op = command.op
        if self._is_selected(command):
            self.sites[op] = _failed(with_timing(self.sites[op], Timing()), error, self.terms)
        self.replay.give_up(f"the command at {cited(cited_line(op))} cannot run: {error.with_line(self.terms)}")
        for write in cost_of(command).writes:
            # The range may itself be the reason that the command cannot run.
            with contextlib.suppress(ProgramError):
                region = self.memory.region_of(write.range, op)
                region.storage.gaps.append(Gap(region.start, region.end))
        self.memory.stand_ins.add(StandIn.RESULTS)


def _failed(site: SiteProfile, error: ProgramError, terms: Terms) -> SiteProfile:
    cause = Place.of(error.op) if error.op else None
    return replace(site, status=Status.FAILED, reason=error.with_line(terms), cause=cause)


def _time_exports(context: RunContext, profiler: _Profiler, exports: Sequence[Dispatchable]) -> None:
    """Times the exports of a file that has no host code."""
    context.progress(Activity(doing="compiling"))
    profiler.replay.give_up("the file has no host code")
    for op, _, export in exports:
        if export:
            profiler.time_outside_call(op, functools.partial(without_site, export), calls=None, at_load=False)


def _time_sites(context: RunContext, profiler: _Profiler, call: Call, is_selection: bool) -> None:
    """Times the sites in a real call. If that is too long or stops, the remaining sites get synthetic operands."""
    if is_selection and bounds(call_totals(call.dry_run()).flops).low > _LONG_CALL_FLOPS:
        _time_remaining_sites(profiler, call, "the call is too long to run for a selection")
        return
    notes = ProgressNotes(context.progress, profiler.activity_at)
    instance = context.prepare(profiler.device, call)
    try:
        with profiler.device.listening(notes, profiler.replay, profiler):
            instance.call(call)
    except InputError:
        raise
    except ProgramError as error:
        _time_remaining_sites(profiler, call, f"the call stops: {error.with_line()}")


def _time_remaining_sites(profiler: _Profiler, call: Call, why_no_call: str) -> None:
    """Times, on synthetic operands, each selected site that has not run but that a dry run reaches."""
    profiler.replay.give_up(why_no_call)
    call_run = call.dry_run()
    for run in (*call.load_runs(), call_run):
        for op, dispatches in run.dispatches.items():
            if op in profiler.sites and profiler.sites[op].calls is None:
                make_dispatch = functools.partial(on_synthetic_bindings, dispatches[0], run.symbols)
                profiler.time_outside_call(op, make_dispatch, calls_in(run, op), at_load=run is not call_run)
    if call_run.gaps or call_run.failure:
        # The dry run is incomplete, so a site that it missed may well be reached.
        for op, site in profiler.sites.items():
            if site.status is Status.SKIPPED:
                profiler.sites[op] = replace(site, reason=why_no_call)
