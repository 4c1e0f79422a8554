"""Times sites on the user's IREE: each benchmark module is compiled, and run by iree-benchmark-module."""

import json
import os
import shlex
import shutil
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from dispatchlens_analyses.errors import InputError
from dispatchlens_analyses.host.dry_runs import DryRun, dry_run
from dispatchlens_analyses.host.values import array_type_text
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.rewrites.benchmarks import BenchmarkFile, device_driver, plan_benchmarks
from dispatchlens_analyses.rewrites.standalone import compile_flags
from dispatchlens_analyses.statistics.costs import cost_of
from dispatchlens_analyses.symbolic.nodes import bounds, total
from dispatchlens_analyses.symbolic.sizes import number_or_none
from dispatchlens_hal.backends.iree_tools import IreeError, IreeTools
from dispatchlens_hal.device.instance import complete_inputs
from dispatchlens_hal.jobs import Input, Job, Json, Progress
from dispatchlens_hal.measure.profiling import add_shares, describe, new_entry
from dispatchlens_hal.measure.sites import place_of, selected
from dispatchlens_hal.measure.timing import no_timing, summary
from dispatchlens_native.cache import cache_folder, digest

_NANOSECONDS = {"s": 1e9, "ms": 1e6, "us": 1e3, "ns": 1}
_REPEATED = (
    "--benchmark_repetitions=7",
    "--benchmark_min_time=0.01s",
    "--benchmark_min_warmup_time=0.01",
    "--benchmark_format=json",
)
_FOLDERS_KEPT = 8


def device_flags(program: Program, tools: IreeTools, threads: int) -> list[str]:
    device = tools.device or device_driver(program)
    if device == "local-sync" and threads > 1 and not tools.device:
        device = "local-task"
    return [
        f"--device={device}",
        *([f"--task_topology_group_count={threads}"] if device == "local-task" else []),
        *tools.run_flags,
    ]


def _work_folder(key: str) -> Path:
    """It outlives the run, so that the commands that we print can be repeated. Only the latest few are kept."""
    try:
        folder = cache_folder() / "iree" / key[:16]
        folder.mkdir(parents=True, exist_ok=True)
        folder.touch()
        for old in sorted(folder.parent.iterdir(), key=os.path.getmtime)[:-_FOLDERS_KEPT]:
            shutil.rmtree(old, ignore_errors=True)
    except OSError:
        return Path(tempfile.mkdtemp(prefix="dispatchlens-"))
    return folder


def _compiled(tools: IreeTools, path: Path, text: bytes, flags: Sequence[str]) -> list[str] | IreeError:
    """Gives the arguments of the command."""
    arguments = [*flags, *tools.compile_flags, str(path), "-o", str(path.with_suffix(".vmfb"))]
    path.write_bytes(text)
    try:
        tools.run("iree-compile", *arguments)
    except IreeError as error:
        return error
    return arguments


def _timings(tools: IreeTools, arguments: Sequence[str]) -> dict[str, Json]:
    printed, samples = tools.run("iree-benchmark-module", *arguments), dict[str, list[float]]()
    try:
        for run in json.loads(printed[printed.index(b"{") :])["benchmarks"]:
            if run["run_type"] == "iteration":
                samples.setdefault(run["name"].removeprefix("BM_").partition("/")[0], []).append(
                    run["real_time"] * _NANOSECONDS[run["time_unit"]]
                )
    except (ValueError, KeyError, TypeError):
        raise IreeError(
            "iree-benchmark-module printed no timings. The command was: "
            f"{shlex.join(['iree-benchmark-module', *arguments])}"
        ) from None
    return {name: summary(values) for name, values in samples.items()}


def _commands(compiling: Sequence[str], running: Sequence[str]) -> list[str]:
    return [shlex.join(["iree-compile", *compiling]), shlex.join(["iree-benchmark-module", *running])]


def _batch_size(file: BenchmarkFile) -> int:
    work = max(bounds(cost_of(each.dispatch).flops + cost_of(each.dispatch).bytes)[1] for each in file.benchmarks)
    return min(max(20_000_000 // max(work, 1), 1), 64)


def profile(program: Program, job: Job, progress: Progress) -> Json:
    tools, threads = job.options.get("tools", IreeTools()), job.settings.thread_count
    tools.find("iree-compile")
    if not program.sites:
        raise InputError("IREE times dispatch sites, and this file has none")
    function, subjects = program.entry_point(job.function), selected(program, job)
    inputs = complete_inputs(program, function, job.inputs)
    shapes = {function.symbol or "": [each.outline for each in inputs]}
    dry_runs = [*(dry_run(program, each) for each in program.initializers), dry_run(program, function, shapes)]
    entries = {each.op: new_entry(each, f"a call of @{function.symbol} does not reach it") for each in subjects}
    for found in dry_runs:
        for op, dispatches in ((op, each) for op, each in found.dispatches.items() if op in entries):
            describe(entries[op], dispatches[0])
            entries[op].update(
                calls=number_or_none(total(each.times for each in dispatches)), at_load=found is not dry_runs[-1]
            )
    planned = plan_benchmarks(
        program,
        [site for site in program.sites if site.op in entries and entries[site.op]["workload"] is not None],
        shapes,
    )
    for site, reason in planned.skipped:
        entries[site.op]["reason"] = reason
    folder, device = (
        _work_folder(digest(*(file.text for file in planned.files), repr(tools))),
        device_flags(program, tools, threads),
    )

    progress({"doing": "compiling with IREE"})
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        builds = list(pool.map(lambda file: _compiled(tools, folder / file.name, file.text, file.flags), planned.files))
    for number, (file, built) in enumerate(zip(planned.files, builds)):
        progress(
            {
                "doing": "timing on IREE",
                **place_of(next(iter(file.benchmarks[0].sites)).op),
                "done": number,
                "total": len(builds),
            }
        )
        running = [
            f"--module={(folder / file.name).with_suffix('.vmfb')}",
            *device,
            f"--batch_size={_batch_size(file)}",
            *_REPEATED,
        ]
        try:
            if isinstance(built, IreeError):
                raise built
            timings = _timings(tools, running)
            results = {
                name: {
                    **timing,
                    "status": "ok",
                    "reason": None,
                    "data": "synthetic",
                    "commands": _commands(built, running),
                }
                for name, timing in timings.items()
            }
            failure = "iree-benchmark-module did not run it"
        except IreeError as error:
            results, failure = {}, error.message
        for benchmark in reversed(file.benchmarks):
            for site in benchmark.sites:
                entries[site.op].update(results.get(benchmark.function, {"status": "failed", "reason": failure}))
                progress({"result": entries[site.op]})
    add_shares(list(entries.values()) if job.selection is None else [], None)
    return {
        "schema": 1,
        "function": function.symbol,
        "backend": {
            "name": "iree",
            "label": "IREE",
            "threads": threads if "local-task" in device[0] else 1 if "local-sync" in device[0] else None,
            "device": device[0].partition("=")[2],
        },
        "data": "synthetic",
        "synthetic": ["inputs", "weights"],
        "total": _whole_call(program, job, inputs, dry_runs, folder, device),
        "dispatches": list(entries.values()),
    }


def _whole_call(
    program: Program, job: Job, inputs: Sequence[Input], dry_runs: Sequence[DryRun], folder: Path, device: Sequence[str]
) -> Json:
    parts = [
        part
        for found in dry_runs
        for command in found.commands
        for bound in command.ranges
        for part in bound.range.allocation.contents
    ]
    if job.selection is not None or any(
        not part.decode and not (part.parameter and job.settings.parameters) for part in parts
    ):
        return no_timing() | {
            "reason": "only a selection was timed"
            if job.selection is not None
            else "IREE cannot run the whole call without its weights"
        }
    tools, chunk = job.options.get("tools", IreeTools()), program.chunk
    specs = [
        f"--parameters={scope}={path}" if scope else f"--parameters={path}" for scope, path in job.settings.parameters
    ]
    for place, given in enumerate(inputs):
        if given.values is not None and given.values.size > 1:
            np.save(folder / f"input{place}.npy", given.values.reshape(given.shape))
            specs.append(f"--input=@{folder / f'input{place}.npy'}")
        else:
            value = 1 if given.values is None else given.values.item()
            specs.append(
                f"--input={value}"
                if dry_runs[-1].parameters[place].is_scalar
                else f"--input={array_type_text(given.shape, given.element)}={value}"
            )
    built = _compiled(
        tools, folder / "whole.mlir", chunk.document.text[chunk.start : chunk.end], compile_flags(program)
    )
    running = [
        f"--module={folder / 'whole.vmfb'}",
        *device,
        "--device_allocator=caching",
        f"--function={dry_runs[-1].function.symbol}",
        *specs,
        *_REPEATED,
    ]
    try:
        if isinstance(built, IreeError):
            raise built
        return {
            **next(iter(_timings(tools, running).values()), no_timing()),
            "reason": None,
            "commands": _commands(built, running),
        }
    except IreeError as error:
        return no_timing() | {"reason": error.message}
