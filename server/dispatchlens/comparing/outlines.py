"""The outline of a program: what a comparison needs to know of it, without its IR."""

import os
import re
from collections.abc import Sequence
from enum import StrEnum

import msgspec

from dispatchlens.comparing.totals import ProgramTotals, Totals, sum_if_known
from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.commands import Dispatch
from dispatchlens_analyses.host.dry_runs import Inputs, executions
from dispatchlens_analyses.kernels.folds import is_contraction
from dispatchlens_analyses.kernels.ir import GRID_SLOTS, all_expressions
from dispatchlens_analyses.model.executables import Export
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.model.sites import Site
from dispatchlens_analyses.model.structure import structure_of
from dispatchlens_analyses.statistics.sites import SiteStatistics
from dispatchlens_analyses.statistics.whole_program import Statistics
from dispatchlens_analyses.symbolic.nodes import Parameter, nodes_in
from dispatchlens_analyses.symbolic.value_nodes import Fold
from dispatchlens_grammar.origins import origins_of
from dispatchlens_grammar.positions import Line
from dispatchlens_grammar.tree import Op
from dispatchlens_native.cache import digest

# At the top of a kernel, the ops of these dialects only find its operands.
_ADDRESSING_DIALECTS = ("arith.", "util.", "stream.", "hal.", "flow.", "iree_tensor_ext.")

_VALUE_NAME = re.compile(rb"%[\w$.-]+")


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
    at_load: bool | None = None
    """Whether it runs when the module is loaded, and not in a call. Older profiles do not say."""


class OutlinedSite(SiteSummary, frozen=True, kw_only=True):
    """A site, with what identifies it across compilations."""

    structure: str
    """A digest of what its kernel computes, without names."""
    origins: list[str]
    """The source lines that it was compiled from, as `file:line`. The site's own comes first."""
    calls: int | None = None
    """How many times it runs."""
    values: str | None = None
    """A digest of the constants and push constants that its kernel computes with."""

    def does_the_same_as(self, other: "OutlinedSite") -> bool:
        """Returns whether nothing tells two sites apart. Older profiles have no values, and no calls."""
        if self.values is None or other.values is None:
            return self.work == other.work
        if {self.at_load, other.at_load} == {True, False}:
            return False
        return (self.work, self.values, self.calls) == (other.work, other.values, other.calls)

    @property
    def work(self) -> tuple[str, int | None, int | None]:
        """What two sites share if they run the same kernel at the same size."""
        return self.structure, self.flops, self.bytes

    def summary(self) -> SiteSummary:
        return SiteSummary(**{name: getattr(self, name) for name in SiteSummary.__struct_fields__})


class Outline(msgspec.Struct, frozen=True, kw_only=True):
    """What a comparison needs to know of a program."""

    totals: Totals
    """The figures of the whole program."""
    sites: list[OutlinedSite]
    """Its sites, in the order of the text."""


def outline_of(program: Program, statistics: Statistics, inputs: Inputs) -> Outline:
    """Returns the outline of a program whose statistics are known."""
    sites = [
        _outlined_site(site, program.export_at(site), entry, executions(program, site, inputs)[1])
        for site, entry in zip(program.sites, statistics.dispatches)
    ]
    return Outline(totals=ProgramTotals(program, statistics, inputs).at({}), sites=sites)


def _outlined_site(
    site: Site, export: Export | None, entry: SiteStatistics, dispatches: Sequence[Dispatch]
) -> OutlinedSite:
    kernel = export.function if export else None
    return OutlinedSite(
        line=entry.line,
        offset=site.op.start,
        symbol=entry.symbol,
        kind=_kind_of(export, entry.flops) if export else SiteKind.UNKNOWN,
        root_op=entry.root_op,
        flops=entry.flops,
        bytes=sum_if_known([entry.bytes_read, entry.bytes_written]),
        at_load=entry.at_load,
        structure=_computation_digest(kernel) if kernel else site.symbol,
        origins=_origins(site, kernel),
        calls=entry.calls,
        values=digest(*_constants_used(kernel), *_push_constants_used(export, dispatches)),
    )


def _kind_of(export: Export, flops: int | None) -> SiteKind:
    try:
        folds = nodes_in(all_expressions(export.kernel.statements), Fold)
    except ProgramError:
        return SiteKind.UNKNOWN
    if any(map(is_contraction, folds)):
        return SiteKind.CONTRACTION
    if folds:
        return SiteKind.REDUCTION
    return SiteKind.MOVEMENT if flops == 0 else SiteKind.ELEMENTWISE


def _computing_ops(kernel: Op) -> list[Op]:
    """Returns the ops of a kernel without those that find its operands, whose offsets move with every change."""
    return [op for op in kernel.body if not op.name.startswith(_ADDRESSING_DIALECTS)]


def _computation_digest(kernel: Op) -> str:
    return digest(*map(structure_of, _computing_ops(kernel)))


def _constants_used(kernel: Op | None) -> list[str]:
    """Returns a digest of each constant that a kernel computes with, in the order of their uses."""
    if kernel is None:
        return []
    constants = {op.results[0]: op for op in kernel.body if op.name == "arith.constant" and op.results}
    names = (name.decode() for op in _computing_ops(kernel) for name in _VALUE_NAME.findall(op.source))
    return [structure_of(constants[name]) for name in names if name in constants]


def _push_constants_used(export: Export | None, dispatches: Sequence[Dispatch]) -> list[str]:
    """Returns the distinct values that the executions of a site compute with, which leaves out spans' offsets."""
    if export is None or not dispatches:
        return []
    try:
        slots = {used.slot - GRID_SLOTS for used in nodes_in(all_expressions(export.kernel.statements), Parameter)}
    except ProgramError:
        slots = set(range(len(dispatches[0].constants)))
    values = (
        repr([constant.value for slot, constant in enumerate(dispatch.constants) if slot in slots])
        for dispatch in dispatches
    )
    return list(dict.fromkeys(values))


def _origins(site: Site, kernel: Op | None) -> list[str]:
    """Returns the site's own origin and then those of its kernel, which other sites may share."""
    ops = [site.op]
    if kernel:
        ops += (
            op for op in kernel.body if op.name.startswith(("linalg.", "iree_linalg_ext.")) and op.name != "linalg.fill"
        )
    origins = (origin for op in ops for origin in origins_of(op)[:1])
    return list(dict.fromkeys(f"{os.path.basename(origin.file)}:{origin.line}" for origin in origins))
