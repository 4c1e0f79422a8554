"""The dumps of a pass log, and which passes changed the count of dispatches, the FLOPs or the peak of memory."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from dispatchlens_analyses.effects.peaks import peaks_of
from dispatchlens_analyses.effects.totals import call_totals
from dispatchlens_analyses.host.dry_runs import dry_run
from dispatchlens_analyses.model.program import Program, program_of
from dispatchlens_analyses.model.sites import sites_in
from dispatchlens_analyses.statistics.kernel_passes import KernelPasses
from dispatchlens_analyses.symbolic.nodes import Index
from dispatchlens_grammar.memoizing import memoized
from dispatchlens_grammar.positions import Line
from dispatchlens_grammar.tree import Chunk

FigureName = Literal["dispatches", "flops", "peak_transient_bytes"]
_Figures = dict[tuple[str, FigureName], int]
"""The figures that a dump gives as numbers, by the function that they are of."""


class DumpChange(Struct, frozen=True, kw_only=True):
    """A figure of a function that differs from the last earlier dump that gave it."""

    function: str
    """The function."""
    figure: FigureName
    """Which figure it is."""
    before: int
    """Its earlier value."""
    after: int
    """Its value in this dump."""


class Dump(Struct, frozen=True, kw_only=True):
    """One module of a pass log or a split file. The figures are sums over its public functions."""

    chunk: int
    """Its number, as `--chunk` takes it."""
    line: Line
    """The line of its header."""
    title: str | None
    """Its header, which names the pass."""
    dispatches: int | None
    """How many dispatches a call executes."""
    flops: int | None
    """Their arithmetic, which is not known in a dump without the kernels."""
    peak_transient_bytes: int | None
    """The most transient memory that is allocated at once."""
    changes: list[DumpChange]
    """What the pass changed."""


class DumpListing(Struct, frozen=True, kw_only=True):
    """All the modules of a file."""

    dumps: list[Dump]
    """Each of them, in order."""
    kernels: list[KernelPasses] = []
    """For each kernel that the log follows through code generation, the passes that changed it."""


def dump_listing(chunks: Sequence[Chunk]) -> DumpListing:
    """Returns every dump. Many print only one function, so each figure is followed function by function."""
    dumps = []
    latest: _Figures = {}
    for number, chunk in enumerate(chunks, 1):
        program = program_of(chunk)
        figures = _known_figures(program)
        changes = [
            DumpChange(function=function, figure=name, before=latest[function, name], after=value)
            for (function, name), value in figures.items()
            if latest.get((function, name), value) != value
        ]
        latest |= figures
        dump = Dump(
            chunk=number,
            line=Line(chunk.document.lines.line_of(chunk.start) + 1),
            title=chunk.title,
            dispatches=_sum_of("dispatches", figures, program),
            flops=_sum_of("flops", figures, program),
            peak_transient_bytes=_sum_of("peak_transient_bytes", figures, program),
            changes=changes,
        )
        dumps.append(dump)
    return DumpListing(dumps=dumps)


def _sum_of(name: FigureName, figures: _Figures, program: Program) -> int | None:
    keys = [(function.symbol or "", name) for function in program.own_entry_points]
    return sum(figures[key] for key in keys) if keys and all(key in figures for key in keys) else None


@memoized
def _known_figures(program: Program) -> _Figures:
    known: _Figures = {}
    if program.chunk.problems:
        return known
    for function in program.own_entry_points:
        if not any(map(sites_in, program.reachable(function))):
            continue  # Its work is not in dispatches yet, or no longer.
        run = dry_run(program, function)
        totals = call_totals(run)
        figures: dict[FigureName, Index] = {
            "dispatches": totals.dispatches,
            "flops": totals.flops,
            "peak_transient_bytes": peaks_of(run).transient,
        }
        for name, value in figures.items():
            if isinstance(value, int):
                known[function.symbol or "", name] = value
    return known
