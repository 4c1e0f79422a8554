"""Standalone benchmark modules: one for each executable and variant, with a function for each way it is dispatched."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from dispatchlens_analyses.host.commands import Dispatch
from dispatchlens_analyses.host.dry_runs import Inputs, dry_run, executions
from dispatchlens_analyses.model.backends import matches
from dispatchlens_analyses.model.executables import EARLIER_PHASE, Export, target_names
from dispatchlens_analyses.model.program import Program, Site
from dispatchlens_analyses.records import encode_line
from dispatchlens_analyses.rewrites.benchmark_forms import flow_form, hal_form, stream_form
from dispatchlens_analyses.rewrites.site_text import slots_of
from dispatchlens_analyses.rewrites.standalone import (
    Spelling,
    affinity_of,
    command_line,
    compile_flags,
    device_globals,
    safe_name,
    spelling_of,
    standalone_module,
)
from dispatchlens_analyses.statistics.totals import NOT_REACHED
from dispatchlens_analyses.symbolic.nodes import first_unknown
from dispatchlens_analyses.symbolic.sizes import why_not_known
from dispatchlens_grammar.positions import Line
from dispatchlens_grammar.tree import Op


class BenchmarkEntry(msgspec.Struct, frozen=True, kw_only=True):
    """A benchmark function that was written."""

    file: str
    """The file that holds it, relative to the output folder."""
    function: str
    """The function's name."""
    symbol: str
    """The reference to the export, as the first of its sites writes it."""
    lines: list[Line]
    """The lines of the sites that dispatch the export in this way."""
    workload: list[int]
    """The workload operands."""
    constants: list[int | None]
    """The push constants, as 32-bit words."""
    buffer_bytes: int
    """The size of the buffer that holds all of its bindings."""


class SkippedSite(msgspec.Struct, frozen=True, kw_only=True):
    """A site that got no benchmark."""

    line: Line
    """The line on which the site starts."""
    symbol: str
    """The reference to the export, as the site writes it."""
    reason: str
    """Why it got none."""


class BenchmarkListing(msgspec.Struct, frozen=True, kw_only=True):
    """The benchmarks that were written for a program."""

    benchmarks: list[BenchmarkEntry]
    """Each benchmark function."""
    skipped: list[SkippedSite]
    """The sites that got no benchmark."""


@dataclass
class Benchmark:
    dispatch: Dispatch
    sites: dict[Site, bool] = field(default_factory=dict)  # True where only its first execution is known.
    function: str = ""


@dataclass
class BenchmarkFile:
    name: str
    benchmarks: list[Benchmark]
    flags: list[str]  # For iree-compile.
    text: bytes


@dataclass
class BenchmarkSet:
    files: list[BenchmarkFile]
    skipped: list[tuple[Site, str]]

    def listing(self) -> BenchmarkListing:
        """Returns what the files hold and which sites were left out, as a result."""
        entries = [_listed(file, benchmark) for file in self.files for benchmark in file.benchmarks]
        skipped = [SkippedSite(line=site.op.line, symbol=site.symbol, reason=reason) for site, reason in self.skipped]
        return BenchmarkListing(benchmarks=entries, skipped=skipped)

    def report(self) -> dict[str, Any]:  # TRANSITIONAL
        return {"schema": 1, **msgspec.to_builtins(self.listing(), enc_hook=encode_line)}


def _listed(file: BenchmarkFile, benchmark: Benchmark) -> BenchmarkEntry:
    sites = list(benchmark.sites)
    return BenchmarkEntry(
        file=file.name,
        function=benchmark.function,
        symbol=sites[0].symbol,
        lines=[site.op.line for site in sites],
        workload=[size for size in benchmark.dispatch.workload if isinstance(size, int)],
        constants=benchmark.dispatch.push_constants,
        buffer_bytes=slots_of(benchmark.dispatch).size,
    )


def why_not_standalone(op: Op, exports: Sequence[Export]) -> str | None:
    """Why a site cannot be written again apart from its program."""
    if op.name not in ("stream.cmd.dispatch", "flow.dispatch"):
        return f"{op.name} cannot stand alone; {EARLIER_PHASE}"
    if any(each.name == "flow.ex.stream.fragment" for each in op.ancestors()):
        return "a dispatch in a stream fragment cannot stand alone"
    return None if exports else "its executable is not in this file"


def _numbers(dispatch: Dispatch) -> list[object]:
    lengths = (bound.range.length for bound in dispatch.bindings)
    return [*dispatch.workload, *(value for value, _ in dispatch.constants), *dispatch.dimensions, *lengths]


def _free_name(wanted: str, taken: set[str], clashes: bool) -> str:
    candidates = (f"{wanted}_{number}" for number in range(len(taken) + 1))
    name = (
        next(each for each in candidates if each.lower() not in taken) if clashes or wanted.lower() in taken else wanted
    )
    taken.add(name.lower())
    return name


def plan_benchmarks(
    program: Program,
    sites: Sequence[Site],
    inputs: Inputs | None = None,
    source_name: str = "the program",
    target: str = "*",
    line_of: Callable[[Op], int] = lambda op: op.line,
    prefers_stream: bool = False,
) -> BenchmarkSet:
    groups: dict[Op, dict[object, Benchmark]] = {}
    skipped: list[tuple[Site, str]] = []
    for site in sites:
        exports = program.exports_at(site)
        chosen = [
            each
            for each in exports
            if not each.variant or any(matches(target, name) for name in target_names(each.variant))
        ]
        reason = why_not_standalone(site.op, exports) or (None if chosen else f"no variant matches '{target}'")
        found, dispatches = executions(program, site, inputs)
        # Other entry points may dispatch it in other ways.
        for root in program.roots_reaching(site.function):
            dispatches = dispatches + dry_run(program, root, inputs).dispatches.get(site.op, []) * (
                root is not found.function
            )
        is_first_only, reasons = any(first_unknown(_numbers(each)) for each in dispatches), []
        if is_first_only:
            first = dry_run(program, found.function, inputs, is_first_call=True)
            dispatches = (
                [first.first_turns[site.op]]
                if site.op in first.first_turns
                else first.dispatches.get(site.op, dispatches)
            )
        for dispatch in dispatches if not reason else ():
            numbers = _numbers(dispatch)
            reasons.append(why_not_known(numbers, found.symbols))
            for export in chosen if not reasons[-1] else ():
                way = (export, *numbers, slots_of(dispatch), affinity_of(site.op))
                benchmark = groups.setdefault(export.variant or export.executable, {}).setdefault(
                    way, Benchmark(replace(dispatch, export=export))
                )
                benchmark.sites[site] = is_first_only
        if reason or all(reasons):
            skipped.append(
                (
                    site,
                    reason
                    or next(filter(None, reasons), None)
                    or (found.failure.message if found.failure else NOT_REACHED),
                )
            )
    taken: set[str] = set()
    files = [
        _file(program, list(group.values()), taken, source_name, line_of, prefers_stream) for group in groups.values()
    ]
    return BenchmarkSet(files, skipped)


def _form(program: Program, dispatch: Dispatch, prefers_stream: bool) -> Callable[[str, Dispatch, Spelling], str]:
    """The hal ops change from release to release, so a file that shows an older one keeps to stream ops."""
    if dispatch.op.name == "flow.dispatch":
        return flow_form
    export = dispatch.export and dispatch.export.variant and dispatch.export.op
    if prefers_stream or not export or not device_globals(program) or " count(" not in export.own_text():
        return stream_form
    constants = (op for function in program.initializers for op in function.find("util.buffer.constant"))
    return stream_form if any("{alignment" in op.own_text() for op in constants) else hal_form


def _file(
    program: Program,
    benchmarks: list[Benchmark],
    taken: set[str],
    source_name: str,
    line_of: Callable[[Op], int],
    prefers_stream: bool,
) -> BenchmarkFile:
    exports = [each.dispatch.export for each in benchmarks if each.dispatch.export]
    module = (program.chunk.module and program.chunk.module.symbol) or "module"
    stem = _free_name(safe_name("_".join([module, *exports[0].path[:-1]])), taken, False) + "_benchmark"
    wanted = [
        safe_name("_".join(filter(None, [*export.path, "x".join(map(str, each.dispatch.workload))])))
        for each, export in zip(benchmarks, exports)
    ]
    names: set[str] = set()
    for each, name in zip(benchmarks, wanted):
        each.function = _free_name(name, names, wanted.count(name) > 1)
    form = _form(program, benchmarks[0].dispatch, prefers_stream)
    flags = [] if form is hal_form else compile_flags(program)
    heading = [
        f"Benchmarks of dispatches in {source_name}. Their buffers hold zeros, not the program's data.",
        *(
            f"  @{each.function}: line {', '.join(str(line_of(site.op)) for site in each.sites)}"
            + (" (its first execution)" if any(each.sites.values()) else "")
            for each in benchmarks
        ),
        "Compile and run:",
        command_line("iree-compile", *flags, f"{stem}.mlir", "-o", f"{stem}.vmfb"),
        command_line(
            "iree-benchmark-module", f"--module={stem}.vmfb", f"--device={device_driver(program)}", "--batch_size=16"
        ),
    ]
    host_code = "".join(form(each.function, each.dispatch, spelling_of(program)) + "\n" for each in benchmarks)
    return BenchmarkFile(f"{stem}.mlir", benchmarks, flags, standalone_module(program, heading, exports, host_code))


def device_driver(program: Program) -> str:
    """What to give IREE's tools as `--device`."""
    stated = "".join(op.view.require("initial_value") for op in device_globals(program)[:1])
    return next(
        (name for name in ("hip", "cuda", "vulkan", "metal", "amdgpu") if f'target<"{name}"' in stated), "local-sync"
    )
