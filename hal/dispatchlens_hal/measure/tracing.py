"""An instrumented run: records in a ring, traffic for each binding, watched values, and when each workgroup ran."""

import dataclasses

import numpy as np
from msgspec.structs import replace

from dispatchlens_analyses.captures import RING_CHUNK, RING_PADDING, check_ring_size, chunk_header, table_chunk
from dispatchlens_analyses.effects.costs import cost_of
from dispatchlens_analyses.errors import InputError
from dispatchlens_analyses.host.commands import Command, Dispatch
from dispatchlens_analyses.model.executables import Export
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.model.sites import Site
from dispatchlens_analyses.rewrites.instrumenting import captured_function, instrumented_sites
from dispatchlens_analyses.symbolic.nodes import Index
from dispatchlens_analyses.symbolic.sizes import number_or_none
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.arrays import Bytes
from dispatchlens_hal.compiler import probes
from dispatchlens_hal.compiler.library import PLAIN
from dispatchlens_hal.compiler.target import Instruments
from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.device.device import DeviceOptions
from dispatchlens_hal.device.launches import Launch
from dispatchlens_hal.device.listeners import CommandRunner
from dispatchlens_hal.device.storage import aligned_bytes
from dispatchlens_hal.measure.context import RunContext
from dispatchlens_hal.measure.probe_words import ProbeWords
from dispatchlens_hal.measure.replay import Replay
from dispatchlens_hal.measure.workgroup_times import TimedCall, TimedCommand, time_workgroups
from dispatchlens_hal.protocol.common import BackendDescription, finite_or_text
from dispatchlens_hal.protocol.requests import TraceRequest
from dispatchlens_hal.protocol.traces import BindingTraffic, TimelineEvent, Trace, TracedSite, TraceResult, WatchedValue

_SPARE_RING_BYTES = 1 << 16
_RING_HEAD_BYTES = 8  # The end of the ring's padding counts the bytes that were ever written.


@dataclasses.dataclass(eq=False)
class _Tally:
    """What is known so far of one selected site."""

    site: TracedSite
    probes: ProbeWords
    binding_count: int = 0
    least_bytes: dict[tuple[int | None, bool], Index] = dataclasses.field(default_factory=dict)
    """The bytes that its executions must move, by the binding and by whether they are written."""

    def add(self, dispatch: Dispatch, launch: Launch) -> None:
        """Counts one execution. The stages and the grid are those of the first."""
        stages = [stage.workgroups for stage in launch.stages]
        if not self.site.calls:
            self.site = replace(self.site, stages=stages, grid=launch.grid)
        self.site = replace(self.site, calls=self.site.calls + 1, workgroups=self.site.workgroups + sum(stages))
        self.binding_count = len(launch.bindings)
        for access in cost_of(dispatch).accesses:
            key = (access.binding, access.is_write)
            self.least_bytes[key] = self.least_bytes.get(key, 0) + access.size


class _Tracer(CommandRunner):
    """Runs the selected sites with instruments, and all other commands without."""

    def __init__(self, context: RunContext, request: TraceRequest, watched: Op | None) -> None:
        # The figures of a watched value are not updated atomically.
        settings = replace(request.job.settings, threads=1) if watched else request.job.settings
        check_ring_size(request.ring_bytes)
        self.instruments = Instruments(workgroups=True, memory=request.records_memory)
        self.device = context.new_device(DeviceOptions(settings, allows_synthetic=True, instruments=self.instruments))
        self.ring = self.device.memory.allocator.take(request.ring_bytes + RING_PADDING, None)
        self.replay = Replay(self.device.memory)
        self.tallies = {
            site.op: _Tally(_untraced(number, site, export), ProbeWords(self.ring, number))
            for number, (site, export) in enumerate(instrumented_sites(context.program))
            if request.job.selects(site.op.start)
        }
        self._watched = watched

    @property
    def lost_bytes(self) -> int:
        """Returns how many bytes of records have been overwritten."""
        written = int(self.ring[-_RING_HEAD_BYTES:].view(np.int64)[0])
        return max(written - (self.ring.size - RING_PADDING), 0)

    def run_command(self, command: Command) -> None:
        tally = self.tallies.get(command.op)
        if tally and isinstance(command, Dispatch):
            launch = self.device.prepare(command, self._instruments_for(command))
            launch.probes = tally.probes.words
            tally.add(command, launch)
        else:
            launch = self.device.prepare(command, PLAIN)
        self.replay.before_launch(command, launch)
        self.device.run(launch)

    def time_replays(self) -> TimedCall:
        """Times the workgroups in replays, whose records go to a ring that nobody reads."""
        spare_ring = aligned_bytes(_SPARE_RING_BYTES + RING_PADDING)
        for tally in self.tallies.values():
            tally.probes.write_to(spare_ring)
        timed_call = time_workgroups(self.replay, self.device.threads)
        first_executions = {timed.command.op: timed for timed in reversed(timed_call.commands)}
        for op, tally in self.tallies.items():
            if timed := first_executions.get(op):
                tally.site = replace(
                    tally.site,
                    workgroup_ns=timed.workgroup_times(),
                    threads=timed.threads_used(),
                    imbalance=timed.imbalance(self.device.threads),
                )
        return timed_call

    def _instruments_for(self, dispatch: Dispatch) -> Instruments:
        function = dispatch.export.function if dispatch.export else None
        if self._watched and function and function in self._watched.ancestors():
            position = list(function.walk()).index(self._watched)
            return dataclasses.replace(self.instruments, watched=(position,))
        return self.instruments


def trace(context: RunContext, request: TraceRequest, backend_name: str) -> TraceResult:
    """Returns what the selected sites did in one call. `backend_name` is what users call our device."""
    program = context.program
    call = Call(program, request.job)
    watched = _watched_op(program, request.watched_offset)
    tracer = _Tracer(context, request, watched)
    with tracer.device.listening(tracer.replay, tracer):
        context.prepare(tracer.device, call).call(call)

    # Recording every access, or a value, changes the time too much for it to mean anything.
    can_be_timed = bool(tracer.replay.waves) and not request.records_memory and not watched
    timed_call = tracer.time_replays() if can_be_timed else None
    timeline = []
    if timed_call and request.wants_timeline:
        timeline = [_timeline_event(tracer, timed) for timed in timed_call.commands]
    summary = Trace(
        function=call.function.symbol,
        backend=BackendDescription(name=backend_name, threads=tracer.device.threads),
        data=tracer.device.memory.data,
        wrapped=tracer.lost_bytes > 0,
        lost_bytes=tracer.lost_bytes,
        sites=[
            _with_traffic(tally) if request.records_memory and tally.site.calls else tally.site
            for tally in tracer.tallies.values()
        ],
        watched=_watched_value(tracer, watched) if watched else None,
        total=timed_call.total if timed_call else None,
    )
    capture = _capture_file(program, tracer.ring) if request.wants_capture else None
    return TraceResult(trace=summary, capture=capture, timeline=timeline)


def _watched_op(program: Program, offset: int | None) -> Op | None:
    """Returns the op at an offset, if one is given. Raises `InputError` if it cannot be watched."""
    if offset is None:
        return None
    op = program.chunk.op_at(offset)
    if op and op.results:
        ancestors = set(op.ancestors())
        if any(export.function in ancestors for _, export in instrumented_sites(program)):
            return op
    raise InputError("only the result of an op inside a dispatched kernel can be watched", op)


def _capture_file(program: Program, ring: Bytes) -> bytes:
    """Returns the ring in IREE's format, behind a table of all sites and their functions."""
    site_exports = [export for _, export in instrumented_sites(program)]
    numbers = {export: number for number, export in enumerate(dict.fromkeys(site_exports))}
    table = table_chunk([captured_function(export) for export in numbers], [numbers[export] for export in site_exports])
    return b"".join([table, chunk_header(RING_CHUNK, ring.size), ring.data])


def _untraced(number: int, site: Site, export: Export) -> TracedSite:
    op = site.op
    return TracedSite(
        id=number, export=export.name, symbol=site.symbol, line=op.line, offset=op.start, workgroups=0, calls=0
    )


def _with_traffic(tally: _Tally) -> TracedSite:
    def least_bytes(binding: int, is_write: bool) -> int | None:
        return number_or_none(tally.least_bytes.get((binding, is_write), 0))

    traffic_by_binding = tally.probes.traffic_by_binding()
    bindings = [
        BindingTraffic(
            binding=binding,
            loads=traffic.loads,
            bytes_loaded=traffic.bytes_loaded,
            stores=traffic.stores,
            bytes_stored=traffic.bytes_stored,
            least_loaded=least_bytes(binding, is_write=False),
            least_stored=least_bytes(binding, is_write=True),
        )
        for binding, traffic in enumerate(traffic_by_binding[: tally.binding_count])
    ]
    return replace(
        tally.site,
        loads=sum(traffic.loads for traffic in traffic_by_binding),
        bytes_loaded=sum(traffic.bytes_loaded for traffic in traffic_by_binding),
        stores=sum(traffic.stores for traffic in traffic_by_binding),
        bytes_stored=sum(traffic.bytes_stored for traffic in traffic_by_binding),
        bindings=bindings,
    )


def _watched_value(tracer: _Tracer, op: Op) -> WatchedValue:
    """Returns the summary of an op's values over all selected sites."""
    watches = [tally.probes.watch(0) for tally in tracer.tallies.values()]
    count = sum(watch.values_seen for watch in watches)
    nans = sum(watch.nans for watch in watches)
    samples = [finite_or_text(sample) for watch in watches for sample in watch.samples]
    has_range = count > nans
    return WatchedValue(
        line=op.line,
        offset=op.start,
        name=op.results[0],
        count=count,
        nan=nans,
        min=finite_or_text(min(watch.least for watch in watches)) if has_range else None,
        max=finite_or_text(max(watch.greatest for watch in watches)) if has_range else None,
        mean=finite_or_text(sum(watch.total for watch in watches) / (count - nans)) if has_range else None,
        samples=samples[: probes.SAMPLES],
    )


def _timeline_event(tracer: _Tracer, timed: TimedCommand) -> TimelineEvent:
    op = timed.command.op
    name = tracer.tallies[op].site.export if op in tracer.tallies else timed.command.kind
    return TimelineEvent(line=op.line, offset=op.start, name=name, workgroups=timed.spans())
