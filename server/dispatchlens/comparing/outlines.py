"""The outline of a program: what a comparison needs to know of it, without its IR."""

import os
from collections.abc import Iterable
from enum import StrEnum

import msgspec

from dispatchlens.workspace.origins import origins_of
from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.kernels.folds import is_contraction
from dispatchlens_analyses.kernels.ir import all_statements, expressions_of
from dispatchlens_analyses.model.executables import Export
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.model.sites import Site
from dispatchlens_analyses.model.structure import structure_of
from dispatchlens_analyses.statistics.report import Statistics
from dispatchlens_analyses.statistics.sites import SiteStatistics
from dispatchlens_analyses.symbolic.nodes import walk
from dispatchlens_grammar.positions import Line
from dispatchlens_grammar.tree import Op
from dispatchlens_native.cache import digest

# At the top of a kernel, the ops of these dialects only find its operands.
_ADDRESSING_DIALECTS = ("arith.", "util.", "stream.", "hal.", "flow.", "iree_tensor_ext.")


class SiteKind(StrEnum):
    """The sort of work that a kernel does."""

    CONTRACTION = "contraction"
    REDUCTION = "reduction"
    ELEMENTWISE = "elementwise"
    MOVEMENT = "movement"
    UNKNOWN = "unknown"


class SiteSummary(msgspec.Struct, frozen=True, kw_only=True):
    """A dispatch site, and the work of one execution."""

    line: Line
    """The line of the site."""
    offset: int
    """The byte offset of the site in the analysed text."""
    symbol: str
    """The export that is dispatched, as the site writes it."""
    kind: SiteKind
    """The sort of work that its kernel does."""
    root_op: str | None = None
    """The op that does most of that work."""
    flops: int | None
    """The arithmetic operations."""
    bytes: int | None
    """The bytes that are read and written."""


class OutlinedSite(SiteSummary, frozen=True, kw_only=True):
    """A site, with what identifies it across compilations."""

    structure: str
    """A digest of what its kernel computes, without names."""
    origins: list[str]
    """The source lines that it was compiled from, as `file:line`. The site's own comes first."""

    @property
    def work(self) -> tuple[str, int | None, int | None]:
        """What two sites share if they are the same."""
        return self.structure, self.flops, self.bytes

    def summary(self) -> SiteSummary:
        return SiteSummary(**{name: getattr(self, name) for name in SiteSummary.__struct_fields__})


class Totals(msgspec.Struct, frozen=True, kw_only=True):
    """The totals of a program, over one call of each function that dispatches."""

    dispatches: int | None
    """How many sites it has."""
    executables: int | None
    """How many executables it has."""
    flops: int | None
    """The arithmetic operations."""
    bytes: int | None
    """The bytes that are read and written."""
    peak_transient_bytes: int | None
    """The most transient memory that any of the calls holds at once."""


class Outline(msgspec.Struct, frozen=True, kw_only=True):
    """What a comparison needs to know of a program."""

    totals: Totals
    """The figures of the whole program."""
    sites: list[OutlinedSite]
    """Its sites, in the order of the text."""


def outline_of(program: Program, statistics: Statistics) -> Outline:
    """Returns the outline of a program whose statistics are known."""
    sites = [
        _outlined_site(site, program.export_at(site), entry)
        for site, entry in zip(program.sites, statistics.dispatches)
    ]
    return Outline(totals=_totals(statistics), sites=sites)


def sum_if_known(figures: Iterable[int | None]) -> int | None:
    """Returns the sum of the figures, or None if any of them is not known."""
    total = 0
    for figure in figures:
        if figure is None:
            return None
        total += figure
    return total


def _totals(statistics: Statistics) -> Totals:
    entry_points = {site.entry_point for site in statistics.dispatches if not site.at_load}
    functions = [function for function in statistics.functions if function.name in entry_points]
    peaks = [function.peak_transient_bytes for function in functions if function.peak_transient_bytes is not None]
    return Totals(
        dispatches=len(statistics.dispatches),
        executables=statistics.stream_aggregate.executable.executable_count,
        flops=sum_if_known(function.flops for function in functions),
        bytes=sum_if_known(size for function in functions for size in (function.bytes_read, function.bytes_written)),
        peak_transient_bytes=max(peaks, default=0) if len(peaks) == len(functions) else None,
    )


def _outlined_site(site: Site, export: Export | None, entry: SiteStatistics) -> OutlinedSite:
    kernel = export.function if export else None
    return OutlinedSite(
        line=entry.line,
        offset=site.op.start,
        symbol=entry.symbol,
        kind=_kind_of(export, entry.flops) if export else SiteKind.UNKNOWN,
        root_op=entry.root_op,
        flops=entry.flops,
        bytes=sum_if_known([entry.bytes_read, entry.bytes_written]),
        structure=_computation_digest(kernel) if kernel else site.symbol,
        origins=_origins(site, kernel),
    )


def _kind_of(export: Export, flops: int | None) -> SiteKind:
    try:
        statements = all_statements(export.kernel.statements)
    except ProgramError:
        return SiteKind.UNKNOWN
    roots = [root for statement in statements for root in expressions_of(statement)]
    folds = [node for node in walk(roots) if node.op == "fold"]
    if any(map(is_contraction, folds)):
        return SiteKind.CONTRACTION
    if folds:
        return SiteKind.REDUCTION
    return SiteKind.MOVEMENT if flops == 0 else SiteKind.ELEMENTWISE


def _computation_digest(kernel: Op) -> str:
    """Returns a digest that leaves out how a kernel finds its operands, whose offsets move with every change."""
    return digest(*(structure_of(op) for op in kernel.body if not op.name.startswith(_ADDRESSING_DIALECTS)))


def _origins(site: Site, kernel: Op | None) -> list[str]:
    """Returns the site's own origin and then those of its kernel, which other sites may share."""
    ops = [site.op]
    if kernel:
        ops += (
            op for op in kernel.body if op.name.startswith(("linalg.", "iree_linalg_ext.")) and op.name != "linalg.fill"
        )
    origins = (origin for op in ops for origin in origins_of(op)[:1])
    return list(dict.fromkeys(f"{os.path.basename(origin.file)}:{origin.line}" for origin in origins))
