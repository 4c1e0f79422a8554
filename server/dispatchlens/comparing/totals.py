"""The totals of a program, and how much they grow from one program to another, also where sizes are dynamic."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import msgspec
from msgspec import UNSET, UnsetType

from dispatchlens_analyses.effects.allowed_sizes import AllowedSizes, dynamic_sizes_in
from dispatchlens_analyses.effects.peaks import peaks_of
from dispatchlens_analyses.effects.totals import call_totals, call_transfers
from dispatchlens_analyses.host.dry_runs import DryRun, Inputs, dry_run
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.statistics.exports import ExportStatistics
from dispatchlens_analyses.statistics.whole_program import Statistics
from dispatchlens_analyses.symbolic.nodes import Index, unknown
from dispatchlens_analyses.symbolic.sizes import TYPICAL_SIZE, evaluate, number_or_none

# The values of a dynamic size at which two programs are compared, beside a typical one.
_PROBED_SIZES = (1, 16, 4096)

_Sizes = Mapping[str, int]
"""A value for each dynamic size, by what it stands for. Two programs may give one size different letters."""


class Totals(msgspec.Struct, frozen=True, kw_only=True):
    """The totals of a program, over one call of each function that dispatches."""

    dispatches: int | None
    """How many sites it has."""
    load_dispatches: int | None = None
    """How many of those run when the module is loaded."""
    call_dispatches: int | None = None
    """How many dispatches the calls execute. A site in a loop counts once for each turn."""
    executables: int | None
    """How many executables it has."""
    flops: int | None
    """The arithmetic operations."""
    bytes: int | None
    """The bytes that dispatches read and write."""
    bytes_copied: int | None = None
    """The bytes that copies move."""
    peak_transient_bytes: int | None
    """The most transient memory that any of the calls holds at once."""


class SizedFigures(msgspec.Struct, frozen=True, kw_only=True):
    """One total of two programs at some dynamic sizes."""

    sizes: dict[str, int]
    """The value of each dynamic size, by the second program's name for it."""
    before: int
    """The figure of the first program there."""
    after: int
    """The figure of the second program there."""


class TotalChange(msgspec.Struct, frozen=True, kw_only=True):
    """One total of two programs."""

    before: int | None
    """The figure of the first program."""
    after: int | None
    """The figure of the second program."""
    change: float | None
    """The growth, as a share of the first figure. It is null if a figure is unknown, or the first is 0."""
    worst: SizedFigures | UnsetType = UNSET
    """If the figures are formulas, their values where they grow most. `change` is then the growth there."""


def sum_if_known(figures: Iterable[int | None]) -> int | None:
    """Returns the sum of the figures, or None if any of them is not known."""
    total = 0
    for figure in figures:
        if figure is None:
            return None
        total += figure
    return total


class _CallFigures(NamedTuple):
    dispatches: Index
    flops: Index
    bytes: Index
    bytes_copied: Index
    peak: Index

    @classmethod
    def of(cls, run: DryRun) -> "_CallFigures":
        work = call_totals(run)
        traffic = work.bytes_read + work.bytes_written
        return cls(work.dispatches, work.flops, traffic, call_transfers(run).bytes_copied, peaks_of(run).transient)

    @classmethod
    def of_export(cls, export: ExportStatistics) -> "_CallFigures":
        """Returns the figures of one execution of an export that nothing dispatches."""
        stated = (export.flops, export.bytes_read, export.bytes_written)
        flops, read, written = (each if isinstance(each, int) else unknown("it has no site") for each in stated)
        return cls(0, flops, read + written, 0, 0)


class ProgramTotals:
    """The totals of a program as functions of its dynamic sizes."""

    def __init__(self, program: Program, statistics: Statistics, inputs: Inputs) -> None:
        self._statistics = statistics
        names = {site.entry_point for site in statistics.dispatches if not site.at_load}
        runs = [dry_run(program, function, inputs) for function in program.functions if function.symbol in names]
        self._figures = {run: _CallFigures.of(run) for run in runs}
        self.size_names = {meaning: name for run in runs for name, meaning in run.symbols.items()}

    def allowed(self, wanted: _Sizes) -> _Sizes:
        """Returns the sizes nearest to the wanted ones that keep the program's promises."""
        sizes = dict(wanted)
        for run in self._figures:
            allowed = AllowedSizes(run.promises)
            for symbol in dynamic_sizes_in(promised.size for promised in run.promises):
                if (meaning := run.symbols.get(symbol.name, "")) in sizes:
                    sizes[meaning] = allowed.nearest(symbol, sizes[meaning])
        return sizes

    def at(self, sizes: _Sizes) -> Totals:
        """Returns the totals. One that depends on a dynamic size which is not given is None."""
        calls = []
        for run, figures in self._figures.items():
            meanings = {symbol: run.symbols.get(symbol.name, "") for symbol in dynamic_sizes_in(figures)}
            known = {symbol: sizes[meaning] for symbol, meaning in meanings.items() if meaning in sizes}
            calls.append(_CallFigures(*(evaluate(figure, known) for figure in figures)))
        peaks = [call.peak for call in calls if isinstance(call.peak, int)]
        sites = self._statistics.dispatches
        if not sites:
            calls = [_CallFigures.of_export(export) for export in self._statistics.exports]
            peaks = [0] * len(calls)
        return Totals(
            dispatches=len(sites),
            load_dispatches=sum(site.at_load for site in sites),
            call_dispatches=sum_if_known(number_or_none(call.dispatches) for call in calls),
            executables=self._statistics.stream_aggregate.executable.executable_count,
            flops=sum_if_known(number_or_none(call.flops) for call in calls),
            bytes=sum_if_known(number_or_none(call.bytes) for call in calls),
            bytes_copied=sum_if_known(number_or_none(call.bytes_copied) for call in calls),
            peak_transient_bytes=max(peaks, default=0) if len(peaks) == len(calls) else None,
        )


def total_changes(before: Totals, after: Totals) -> dict[str, TotalChange]:
    """Returns the change in each total, by its name."""
    figures = zip(Totals.__struct_fields__, msgspec.structs.astuple(before), msgspec.structs.astuple(after))
    return {name: TotalChange(before=old, after=new, change=growth(old, new)) for name, old, new in figures}


def sized_total_changes(before: ProgramTotals, after: ProgramTotals) -> dict[str, TotalChange]:
    """Returns the change in each total. Formulas of the same dynamic sizes are compared where they grow most."""
    changes = total_changes(before.at({}), after.at({}))
    if not after.size_names or before.size_names.keys() != after.size_names.keys():
        return changes
    samples: dict[str, list[SizedFigures]] = {}
    for wanted in _probes(list(after.size_names)):
        sizes = after.allowed(before.allowed(wanted))
        named = {after.size_names[meaning]: size for meaning, size in sizes.items()}
        for name, probed in total_changes(before.at(sizes), after.at(sizes)).items():
            is_formula = changes[name].before is None or changes[name].after is None
            if is_formula and probed.before is not None and probed.after is not None:
                samples.setdefault(name, []).append(SizedFigures(sizes=named, before=probed.before, after=probed.after))
    for name, figures in samples.items():
        worst = max(figures, key=lambda sample: (sample.after + 1) / (sample.before + 1))
        changes[name] = msgspec.structs.replace(changes[name], change=growth(worst.before, worst.after), worst=worst)
    return changes


def _probes(meanings: list[str]) -> Iterator[_Sizes]:
    """Yields small and large values for all sizes together, and for each alone while the others are typical."""
    typical = dict.fromkeys(meanings, TYPICAL_SIZE)
    yield typical
    for size in _PROBED_SIZES:
        yield dict.fromkeys(meanings, size)
        yield from (typical | {meaning: size} for meaning in meanings)


def growth(before: int | None, after: int | None) -> float | None:
    """Returns how much a figure has grown, as a share of its first value."""
    if before == after == 0:
        return 0
    if not before or after is None:
        return None
    return round(after / before - 1, 4)
