"""The user's IREE as a backend: each site becomes a benchmark module, which iree-benchmark-module times."""

import dataclasses
import functools
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from dispatchlens_analyses.host.dry_runs import DryRun, dry_run
from dispatchlens_analyses.host.lone_exports import has_only_kernels
from dispatchlens_analyses.model.dispatchables import sites_or_exports
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.rewrites.benchmarks import BenchmarkFile, as_written, plan_benchmarks
from dispatchlens_analyses.rewrites.benchmarks.batches import SUBMISSION_SIZES
from dispatchlens_analyses.rewrites.devices import compile_flags
from dispatchlens_analyses.statistics.gpu_targets import gpu_targets
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.backends.registry import BackendInfo
from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.device.weight_checks import why_weights_are_missing
from dispatchlens_hal.iree.benchmarks import read_samples
from dispatchlens_hal.iree.tools import IreeError, IreeTools
from dispatchlens_hal.machine import core_count
from dispatchlens_hal.measure.context import RunContext
from dispatchlens_hal.measure.iree_device import IreeDevice, choose_device, input_flags, parameter_flags
from dispatchlens_hal.measure.site_profiles import calls_in, untimed_sites, with_shares, with_work
from dispatchlens_hal.measure.timing import summarize_samples, with_timing
from dispatchlens_hal.protocol.common import BackendDescription, Data, Place, StandIn
from dispatchlens_hal.protocol.jobs import Job
from dispatchlens_hal.protocol.profiles import CallTiming, Profile, SiteProfile, Status, Timing
from dispatchlens_hal.protocol.progress import Activity, ProfileBegun, Progress, SiteTimed
from dispatchlens_hal.protocol.requests import ProfileRequest
from dispatchlens_native.cache import cache_folder, digest
from dispatchlens_native.objects import host_cpu

_SAMPLING_FLAGS = (
    "--benchmark_min_time=0.01s",
    "--benchmark_min_warmup_time=0.01",
    "--benchmark_format=json",
)
_REPETITIONS = 7
_REPETITIONS_IN_A_TURN = 3
_LONGEST_BATCH_NS = 10_000_000  # Beside this, the cost of a submission is nothing.
_FILL = "hal.command_buffer.fill_buffer"
_SYNTHETIC = [StandIn.INPUTS, StandIn.WEIGHTS]
_FOLDERS_KEPT = 8
_FOLDER_NAME_LENGTH = 16


def profile(context: RunContext, request: ProfileRequest, backend: BackendInfo) -> Profile:
    """Returns IREE's times for the selected sites, on synthetic operands, and for the whole call if it can run."""
    program = context.program
    job = request.job
    request.tools.find("iree-compile")
    # The function of a dumped benchmark is no call worth timing: it only repeats its site.
    has_call = (program.sites or not program.executables) and not has_only_kernels(program)
    call = Call(program, job) if has_call else None
    load_runs = [dry_run(program, initializer) for initializer in program.initializers]
    sites = untimed_sites(context.selected(job), call.why_unreached if call else "")
    for run in load_runs:
        _add_work(sites, run, at_load=True)
    if call:
        _add_work(sites, call.dry_run(), at_load=False)

    reached = {op for op, site in sites.items() if site.workload is not None or not call}
    planned = functools.partial(
        plan_benchmarks,
        program,
        sites_or_exports(program, reached),
        call.shapes if call else None,
        user_flags=request.tools.compile_flags,
    )
    is_benchmark = call is None and bool(program.sites)
    plan = as_written(program, planned(), request.tools.compile_flags) if is_benchmark else planned()
    for site, reason in plan.skipped:
        sites[site.op] = replace(sites[site.op], reason=reason)
    if call is None:
        for benchmark in (benchmark for file in plan.files for benchmark in file.benchmarks):
            sites |= {site.op: with_work(sites[site.op], benchmark.dispatch) for site in benchmark.sites}
    device = choose_device(program, request.tools, job.settings.thread_count)
    text = program.chunk.document.text[program.chunk.start : program.chunk.end]
    folder = _work_folder(digest(text, *(file.text for file in plan.files), repr(request.tools)))
    runner = _Runner(request.tools, device, folder, request.turn)
    untimed = Profile(
        function=call.function.symbol if call else None,
        inputs=list(map(str, call.inputs)) if call else [],
        backend=BackendDescription(
            name=backend.name,
            label=backend.label,
            threads=device.threads,
            cpu=host_cpu().name if device.threads else msgspec.UNSET,
            device=device.name,
        ),
        data=Data.SYNTHETIC,
        synthetic=_SYNTHETIC,
        gpu_targets=gpu_targets(program),
        total=CallTiming(),
        dispatches=list(sites.values()),
    )
    context.progress(ProfileBegun(profile=untimed))
    _time_files(runner, plan.files, sites, context.progress)
    if is_benchmark and device.threads and not any(op.holds_any((_FILL,)) for op in program.functions):
        sites = {op: replace(site, unwritten_ns=site.median_ns) for op, site in sites.items()}
    elif not program.sites and device.threads and request.turn is None:
        sites = _with_unwritten_times(runner, planned(fills=False).files, sites)

    context.progress(Activity(doing="timing the whole call on IREE"))
    entries = list(sites.values())
    return replace(
        untimed,
        total=_time_whole_call(runner, job, call) if call else CallTiming(reason=_why_no_call(program)),
        dispatches=with_shares(entries) if job.selection is None else entries,
    )


def _why_no_call(program: Program) -> str:
    return "the file has only benchmarks" if program.sites else "the file has no host code"


class _Build(NamedTuple):
    """The outcome of compiling one module."""

    binary: Path
    command: str
    error: IreeError | None


class _Measurement(NamedTuple):
    """The outcome of benchmarking one module."""

    timings: dict[str, Timing]
    """By the name of the function."""
    commands: list[str]


class _Runner(NamedTuple):
    """Compiles and benchmarks modules in one folder."""

    tools: IreeTools
    device: IreeDevice
    folder: Path
    turn: int | None

    def compile(self, name: str, text: bytes, flags: Sequence[str]) -> _Build:
        source = self.folder / name
        binary = source.with_suffix(".vmfb")
        command = ["iree-compile", *flags, str(source), "-o", str(binary)]
        if self.turn and binary.exists():
            return _Build(binary, shlex.join(command), None)
        source.write_bytes(text)
        binary.unlink(missing_ok=True)
        try:
            self.tools.run(*command)
        except IreeError as error:
            return _Build(binary, shlex.join(command), error)
        return _Build(binary, shlex.join(command), None)

    def benchmark(self, build: _Build, flags: Sequence[str]) -> _Measurement:
        """Times the functions of a module. Raises `IreeError` if it did not compile or does not run."""
        if build.error:
            raise build.error
        command = ["iree-benchmark-module", f"--module={build.binary}", *self.device.flags, *flags, *_SAMPLING_FLAGS]
        command.append(f"--benchmark_repetitions={_REPETITIONS if self.turn is None else _REPETITIONS_IN_A_TURN}")
        samples = read_samples(self.tools.run(*command))
        if samples is None:
            raise IreeError(f"iree-benchmark-module printed no timings. The command was: {shlex.join(command)}")
        timings = {function: summarize_samples(times) for function, times in samples.items()}
        return _Measurement(timings, [build.command, shlex.join(command)])


def _work_folder(key: str) -> Path:
    """Returns a folder that outlives the run, so that the printed commands can be repeated. The latest few stay."""
    try:
        folder = cache_folder() / "iree" / key[:_FOLDER_NAME_LENGTH]
        folder.mkdir(parents=True, exist_ok=True)
        folder.touch()
        oldest_first = sorted(folder.parent.iterdir(), key=os.path.getmtime)
        for old_folder in oldest_first[:-_FOLDERS_KEPT]:
            shutil.rmtree(old_folder, ignore_errors=True)
    except OSError:
        return Path(tempfile.mkdtemp(prefix="dispatchlens-"))
    return folder


def _add_work(sites: dict[Op, SiteProfile], run: DryRun, at_load: bool) -> None:
    """Adds what a dry run says of the sites that it reaches."""
    for op, dispatches in run.dispatches.items():
        if op in sites:
            sites[op] = replace(with_work(sites[op], dispatches[0]), calls=calls_in(run, op), at_load=at_load)


def _time_files(
    runner: _Runner, files: Sequence[BenchmarkFile], sites: dict[Op, SiteProfile], progress: Progress
) -> None:
    """Compiles all benchmark files at once, and then times them one by one."""
    progress(Activity(doing="compiling with IREE"))
    with ThreadPoolExecutor(core_count()) as pool:
        builds = list(pool.map(lambda file: runner.compile(file.name, file.text, file.flags), files))
    for done, (file, build) in enumerate(zip(files, builds)):
        first_site = next(iter(file.benchmarks[0].sites))
        progress(Activity(doing="timing on IREE", place=Place.of(first_site.op), done=done, total=len(files)))
        failure = "iree-benchmark-module did not run it"
        try:
            measurements = _time_dispatches(runner, build)
        except IreeError as error:
            failure = error.message
            measurements = {}
        # A site that has several benchmarks keeps the time of its first.
        for benchmark in reversed(file.benchmarks):
            measurement = measurements.get(benchmark.function)
            for site in benchmark.sites:
                if measurement:
                    timing = measurement.timings[benchmark.function]
                    sites[site.op] = _timed(sites[site.op], timing, measurement.commands)
                else:
                    sites[site.op] = replace(sites[site.op], status=Status.FAILED, reason=failure)
                progress(SiteTimed(site=sites[site.op], synthetic=_SYNTHETIC))


def _with_unwritten_times(
    runner: _Runner, files: Sequence[BenchmarkFile], sites: dict[Op, SiteProfile]
) -> dict[Op, SiteProfile]:
    """Returns the entries with the times that IREE's own benchmarks of them would give."""
    unwritten = {op: with_timing(site, Timing()) for op, site in sites.items()}
    renamed = [dataclasses.replace(file, name=f"unwritten_{file.name}") for file in files]
    _time_files(runner, renamed, unwritten, lambda _: None)
    return {op: replace(site, unwritten_ns=unwritten[op].median_ns) for op, site in sites.items()}


def _timed(site: SiteProfile, timing: Timing, commands: list[str]) -> SiteProfile:
    return replace(with_timing(site, timing), status=Status.OK, reason=None, data=Data.SYNTHETIC, commands=commands)


def _time_dispatches(runner: _Runner, build: _Build) -> dict[str, _Measurement]:
    """Returns the measurement that holds each benchmark's time, by the name of its function.

    Each is first timed with one dispatch to a submission. For a short one that is mostly the time of the queue, so it
    is timed again in as large a batch as is quick.
    """
    singly = runner.benchmark(build, ["--batch_size=1"])
    measurements = dict.fromkeys(singly.timings, singly)
    by_batch_size: dict[int, list[str]] = {}
    for function, timing in singly.timings.items():
        quick_sizes = (size for size in SUBMISSION_SIZES if size * (timing.min_ns or 0) <= _LONGEST_BATCH_NS)
        if (size := max(quick_sizes, default=1)) > 1:
            by_batch_size.setdefault(size, []).append(function)
    for size, functions in by_batch_size.items():
        only = (
            [f"--benchmark_filter=^BM_({'|'.join(map(re.escape, functions))})/"]
            if len(functions) < len(measurements)
            else []
        )
        batched = runner.benchmark(build, [f"--batch_size={size}", *only])
        measurements |= dict.fromkeys(batched.timings, batched)
    return measurements


def _time_whole_call(runner: _Runner, job: Job, call: Call) -> CallTiming:
    if job.selection is not None:
        return CallTiming(reason="only a selection was timed")
    if why_weights_are_missing(call, job.settings):
        return CallTiming(reason="IREE cannot run the whole call without its weights")
    flags = ["--device_allocator=caching", f"--function={call.function.symbol}"]
    flags += parameter_flags(call.program, job.settings.parameters, runner.folder)
    flags += input_flags(call, runner.folder)
    chunk = call.program.chunk
    build = runner.compile(
        "whole.mlir",
        chunk.document.text[chunk.start : chunk.end],
        compile_flags(call.program, runner.tools.compile_flags),
    )
    try:
        measurement = runner.benchmark(build, flags)
    except IreeError as error:
        return CallTiming(reason=error.message)
    timing = next(iter(measurement.timings.values()), Timing())
    return with_timing(CallTiming(commands=measurement.commands), timing)
