"""Turns dispatch sites into a set of benchmark files."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dispatchlens_analyses.host.dry_runs import Inputs
from dispatchlens_analyses.model.executables import Export
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.model.sites import Site
from dispatchlens_analyses.rewrites.benchmarks.files import BenchmarkFile, FileWriter
from dispatchlens_analyses.rewrites.benchmarks.grouping import Benchmark, BenchmarkGroups, Refusal
from dispatchlens_analyses.rewrites.benchmarks.listing import BenchmarkEntry, BenchmarkListing, SkippedSite
from dispatchlens_analyses.rewrites.site_text import least_value, slots_of
from dispatchlens_grammar.tree import Op


@dataclass
class BenchmarkSet:
    """The files for some sites, and the sites that got no benchmark."""

    files: list[BenchmarkFile]
    skipped: list[Refusal]

    def listing(self) -> BenchmarkListing:
        """Returns what the files hold and which sites were left out, as a result."""
        entries = [_entry(file, benchmark) for file in self.files for benchmark in file.benchmarks]
        skipped = [SkippedSite(line=site.op.line, symbol=site.symbol, reason=reason) for site, reason in self.skipped]
        return BenchmarkListing(benchmarks=entries, skipped=skipped)


def _own_line(op: Op) -> int:
    return op.line


def plan_benchmarks(
    program: Program,
    sites: Sequence[Site | Export],
    inputs: Inputs | None = None,
    source_name: str = "the program",
    target: str = "*",
    line_of: Callable[[Op], int] = _own_line,
    prefers_stream: bool = False,
    names_sites: bool = False,
    user_flags: Sequence[str] = (),
    fills: bool = True,
) -> BenchmarkSet:
    """Returns the benchmarks of some sites, or of exports that have none. Nothing is written to disk.

    `inputs` give the dynamic sizes, and the glob `target` chooses among variants. The comment at the top of each file
    refers to the sites by `source_name` and `line_of`. With `prefers_stream`, the host code uses no hal ops.
    With `names_sites`, a file that has only some of an executable's sites is named for them. `user_flags` are
    the user's own for `iree-compile`. Without `fills`, hal ops leave their buffers unwritten, as IREE's own do.
    """
    groups = BenchmarkGroups(program, inputs, target)
    for site in sites:
        if isinstance(site, Site):
            groups.add(site)
        else:
            groups.add_lone(site)
    writer = FileWriter(program, source_name, line_of, prefers_stream, user_flags)
    files = [writer.write(benchmarks, names_sites, fills) for benchmarks in groups.by_variant()]
    return BenchmarkSet(files, groups.refusals)


def as_written(program: Program, plan: BenchmarkSet, user_flags: Sequence[str]) -> BenchmarkSet:
    """Returns the plan for a program of benchmarks with that very program in the place of the files written for it."""
    benchmarks = [
        Benchmark(benchmark.dispatch, {site: False}, site.function.symbol or "")
        for file in plan.files
        for benchmark in file.benchmarks
        for site in benchmark.sites
    ]
    chunk = program.chunk
    file = BenchmarkFile("benchmark.mlir", benchmarks, list(user_flags), chunk.document.text[chunk.start : chunk.end])
    return BenchmarkSet([file] if benchmarks else [], plan.skipped)


def _entry(file: BenchmarkFile, benchmark: Benchmark) -> BenchmarkEntry:
    sites = list(benchmark.sites)
    dispatch = benchmark.dispatch
    return BenchmarkEntry(
        file=file.name,
        function=benchmark.function,
        symbol=sites[0].symbol,
        lines=[site.op.line for site in sites],
        workload=[least_value(size) for size in dispatch.workload],
        constants=dispatch.push_constants,
        buffer_bytes=slots_of(dispatch).size,
    )
