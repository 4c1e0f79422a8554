"""An instrumented run: records in a ring, traffic per binding, watched values, and when each workgroup ran."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dispatchlens_analyses.captures import RING_CHUNK, RING_PADDING, check_ring_size, chunk_header, table_chunk
from dispatchlens_analyses.errors import InputError
from dispatchlens_analyses.host.commands import Command, Dispatch
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.rewrites.instrumenting import captured_function, instrumented_sites
from dispatchlens_analyses.statistics.costs import cost_of
from dispatchlens_analyses.symbolic.nodes import total
from dispatchlens_analyses.symbolic.sizes import number_or_none
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.compiler import probes
from dispatchlens_hal.compiler.compiling import PLAIN
from dispatchlens_hal.compiler.target import Instruments
from dispatchlens_hal.device.instance import Instance, complete_inputs
from dispatchlens_hal.device.launches import Launch, Words
from dispatchlens_hal.device.processor import CommandBuffer
from dispatchlens_hal.device.storage import Bytes, aligned_bytes
from dispatchlens_hal.jobs import Job, Json, Progress
from dispatchlens_hal.measure.replay import Replay
from dispatchlens_hal.measure.running import AnnouncingDevice
from dispatchlens_hal.measure.sites import place_of
from dispatchlens_hal.measure.timing import summary

DEFAULT_RING = 16 << 20
_REPLAYS = 7


def new_probes(ring: Bytes | None, site: int = 0, origins: int = 0) -> Words:
    words = np.zeros(probes.FAULTS + origins * probes.FAULT_WORDS, np.int64)
    if ring is not None:
        words[: probes.SITE + 1] = ring.ctypes.data, ring.size - RING_PADDING, site
    watches = words[probes.WATCHES : probes.FAULTS].view(np.float64).reshape(-1, probes.WATCH_WORDS)
    watches[:, 1:3] = math.inf, -math.inf
    return words


class _Tracer(AnnouncingDevice):
    allows_synthetic = True

    def __init__(self, job: Job, progress: Progress, ids: dict[Op, int], watched: Op | None) -> None:
        super().__init__(job, progress)
        size = job.options.get("buffer_size", DEFAULT_RING)
        check_ring_size(size)
        self.ring = self.allocator.take(size + RING_PADDING, None)
        self.probes = {op: new_probes(self.ring, number) for op, number in ids.items()}
        self.instruments = Instruments(workgroups=True, memory=bool(job.options.get("memory")))
        self.watched, self.replay = watched, Replay()
        self.first_launches: dict[Op, Launch] = {}
        self.workgroups = dict.fromkeys(ids, 0)
        self.calls = dict.fromkeys(ids, 0)

    def execute(self, stretches: Sequence[Sequence[Command]]) -> None:
        for wave in stretches:
            self.announce(wave[0])
            self.replay.start_wave(self)
            CommandBuffer([list(map(self._traced, wave))]).run(self.threads)

    def _traced(self, command: Command) -> Launch:
        instruments = self.instruments if command.op in self.probes else PLAIN
        function = command.export.function if isinstance(command, Dispatch) and command.export else None
        if self.watched and function and function in self.watched.ancestors() and command.op in self.probes:
            instruments = replace(instruments, watched=(list(function.walk()).index(self.watched),))
        launch = self.launch(command, instruments)
        if command.op in self.probes and isinstance(command, Dispatch):
            launch.probes = self.probes[command.op]
            self.first_launches.setdefault(command.op, launch)
            self.workgroups[command.op] += sum(count for _, count in launch.stages)
            self.calls[command.op] += 1
        self.replay.add(self, launch)
        return launch


def trace(program: Program, job: Job, progress: Progress) -> Json:
    """The options are `buffer_size`, `memory`, `watch` (the offset of an op in a kernel), `capture` and `timeline`."""
    function, pairs = program.entry_point(job.function), instrumented_sites(program)
    watched = program.chunk.op_at(job.options["watch"]) if "watch" in job.options else None
    if "watch" in job.options:
        if (
            not watched
            or not watched.results
            or not any(export.function in list(watched.ancestors()) for _, export in pairs)
        ):
            raise InputError("only the result of an op inside a dispatched kernel can be watched", watched)
        job = replace(job, settings=replace(job.settings, threads=1))
    chosen = {
        site.op: number
        for number, (site, _) in enumerate(pairs)
        if job.selection is None or site.op.start in job.selection
    }
    device, inputs = _Tracer(job, progress, chosen, watched), complete_inputs(program, function, job.inputs)
    instance = Instance(program, device)
    progress({"doing": "compiling"})
    instance.prepare(function, inputs)
    instance.call(function, inputs)

    sites = {
        op: _site(device, op, number, pairs[number][1].name, pairs[number][0].symbol) for op, number in chosen.items()
    }
    lost = max(int(device.ring[-8:].view(np.int64)[0]) - (device.ring.size - RING_PADDING), 0)
    report: Json = {
        "schema": 1,
        "function": function.symbol,
        "backend": {"name": "numba", "threads": device.threads},
        "data": "synthetic" if device.synthetic else "given",
        "wrapped": lost > 0,
        "lost_bytes": lost,
        "sites": list(sites.values()),
        "watched": watched and _watched(device, watched),
        "total": None,
    }
    if job.options.get("capture"):
        exports = {export: number for number, export in enumerate(dict.fromkeys(export for _, export in pairs))}
        table = table_chunk(list(map(captured_function, exports)), [exports[export] for _, export in pairs])
        report["capture"] = table + chunk_header(RING_CHUNK, device.ring.size) + device.ring.tobytes()
    # Recording every access, or a value, changes the time too much for it to mean anything.
    if device.replay.waves and not device.instruments.memory and not watched:
        report["total"], events = _time_workgroups(device, sites)
        report |= {"timeline": events} if job.options.get("timeline") else {}
    return report


def _site(device: _Tracer, op: Op, number: int, export: str, symbol: str) -> Json:
    launch = device.first_launches.get(op)
    entry: Json = {
        "id": number,
        "export": export,
        "symbol": symbol,
        **place_of(op),
        "workgroups": device.workgroups[op],
        "calls": device.calls[op],
    }
    entry |= dict.fromkeys(
        (
            "grid",
            "stages",
            "loads",
            "stores",
            "bytes_loaded",
            "bytes_stored",
            "bindings",
            "workgroup_ns",
            "imbalance",
            "threads",
        )
    )
    if launch:
        counts = [count for _, count in launch.stages]
        stated = [launch.known[parameter] for slot, parameter in sorted(launch.kernel.parameters.items()) if slot < 3]
        entry.update(stages=counts, grid=stated if launch.kernel.uses_grid else [max(counts), 1, 1])
    if launch and device.instruments.memory:
        traffic = device.probes[op][probes.TRAFFIC : probes.WATCHES].reshape(-1, probes.TRAFFIC_WORDS)
        keys, accesses = ("loads", "bytes_loaded", "stores", "bytes_stored"), cost_of(launch.command).accesses
        entry.update(zip(keys, traffic.sum(axis=0).tolist()))
        entry["bindings"] = [
            {
                "binding": binding,
                **dict(zip(keys, traffic[binding].tolist())),
                **{
                    key: number_or_none(
                        total(each.size for each in accesses if (each.binding, each.is_write) == (binding, side))
                        * device.calls[op]
                    )
                    for key, side in (("least_loaded", False), ("least_stored", True))
                },
            }
            for binding in range(min(len(launch.buffers), probes.BINDING_LIMIT))
        ]
    return entry


def finite_or_text(value: float) -> float | str:
    """JSON has no NaN or Inf."""
    return float(value) if math.isfinite(value) else str(float(value))


def _watched(device: _Tracer, op: Op) -> Json:
    areas = [words[probes.WATCHES : probes.WATCHES + probes.WATCH_WORDS] for words in device.probes.values()]
    counts, figures = [int(area[0]) for area in areas], np.array([area.view(np.float64) for area in areas])
    count, nans = sum(counts), int(figures[:, 4].sum())
    samples = [
        finite_or_text(value) for row, seen in zip(figures, counts) for value in row[5 : 5 + min(seen, probes.SAMPLES)]
    ]
    spread = (figures[:, 1].min(), figures[:, 2].max(), figures[:, 3].sum() / (count - nans)) if count > nans else None
    named = dict(zip(("min", "max", "mean"), map(finite_or_text, spread) if spread else [None] * 3))
    return {
        **place_of(op),
        "name": op.results[0],
        "count": count,
        "nan": nans,
        **named,
        "samples": samples[: probes.SAMPLES],
    }


def _time_workgroups(device: _Tracer, sites: dict[Op, Json]) -> tuple[Json, list[Json]]:
    """The first run is cold, so the times come from replays, whose records go to a ring that nobody reads."""
    spare, buffer, restore = (
        aligned_bytes(RING_PADDING + (1 << 16)),
        CommandBuffer(device.replay.waves),
        device.replay.restore,
    )
    for words in device.probes.values():
        words[: probes.SITE] = spare.ctypes.data, spare.size - RING_PADDING
    runs = []
    for _ in range(_REPLAYS + 1):
        if restore:
            restore()
        timeline = np.zeros((max(buffer.tickets, 1), 3), np.int64)
        runs.append((buffer.run(device.threads, 1, timeline), timeline))
    runs = sorted(runs[1:], key=lambda run: run[0])
    timeline, events = runs[_REPLAYS // 2][1], []
    durations = np.median([each[:, 1] - each[:, 0] for _, each in runs], axis=0)
    for launch, first, end in zip(buffer.launches, buffer.first_tickets, [*buffer.first_tickets[1:], buffer.tickets]):
        op, rows = launch.command.op, timeline[first:end]
        if first == end:
            continue
        name = sites[op]["export"] if op in sites else launch.command.kind
        events.append(
            {
                "name": name,
                **place_of(op),
                "workgroups": (rows - [timeline[:, 0].min(), timeline[:, 0].min(), 0]).tolist(),
            }
        )
        if op in sites and sites[op]["workgroup_ns"] is None:
            busy = np.bincount(rows[:, 2], rows[:, 1] - rows[:, 0], min(device.threads, end - first))
            figures = np.percentile(durations[first:end], (0, 50, 100)).tolist()
            sites[op].update(
                workgroup_ns=dict(zip(("min", "median", "max"), figures), runs=_REPLAYS),
                threads=len(set(rows[:, 2].tolist())),
            )
            sites[op]["imbalance"] = (
                round(float(busy.max() / busy.mean()) - 1, 3)
                if min(device.threads, end - first) > 1 and busy.any()
                else None
            )
    return summary([nanoseconds for nanoseconds, _ in runs]), events
