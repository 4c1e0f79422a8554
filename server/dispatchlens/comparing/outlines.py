"""The outline of a program: what a comparison needs to know of it, without its IR."""

import os
import re
from collections.abc import Iterator, Sequence
from enum import StrEnum

import msgspec

from dispatchlens.comparing.totals import ProgramTotals, Totals, sum_if_known
from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.commands import Dispatch
from dispatchlens_analyses.host.dry_runs import Inputs, executions
from dispatchlens_analyses.kernels.folds import is_contraction
from dispatchlens_analyses.kernels.ir import GRID_SLOTS, all_expressions
from dispatchlens_analyses.model.caching import own_cache
from dispatchlens_analyses.model.configurations import settings_of
from dispatchlens_analyses.model.dispatchables import dispatchables
from dispatchlens_analyses.model.executables import Export
from dispatchlens_analyses.model.kinds import WorkKind, kind_of
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.model.sites import Site
from dispatchlens_analyses.model.structure import structure_of
from dispatchlens_analyses.statistics.exports import lone_cost
from dispatchlens_analyses.statistics.sites import SiteStatistics
from dispatchlens_analyses.statistics.whole_program import Statistics
from dispatchlens_analyses.symbolic.nodes import Parameter, nodes_in
from dispatchlens_analyses.symbolic.sizes import number_or_none
from dispatchlens_analyses.symbolic.value_nodes import Fold
from dispatchlens_grammar.origins import origins_of
from dispatchlens_grammar.positions import Line
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.types import shaped_type
from dispatchlens_native.cache import digest

# At the top of a kernel, the ops of these dialects only find its operands.
_ADDRESSING_DIALECTS = ("arith.", "util.", "stream.", "hal.", "flow.", "iree_tensor_ext.")

_PLUMBING_OPS = ("yield", "return", "tensor.empty", "arith.constant", "_buffer", "_buffer_cast")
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
    calls: int | None = None
    """How many times it runs."""
    work_kind: WorkKind | None = None
    """What a user would call its work."""
    layer: str | None = None
    """The layer of the model that it belongs to."""


class OutlinedSite(SiteSummary, frozen=True, kw_only=True):
    """A site, with what identifies it across compilations."""

    structure: str
    """A digest of what its kernel computes, without names."""
    origins: list[str]
    """The source lines that it was compiled from, as `file:line`. The site's own comes first."""
    values: str | None = None
    """A digest of the constants and push constants that its kernel computes with."""
    ops: list[str] | None = None
    """The ops and constants that its kernel computes with, and the entries of its configuration."""

    def does_the_same_as(self, other: "OutlinedSite") -> bool:
        """Returns whether nothing tells two sites apart. Older profiles have no values, and no calls."""
        if self.values is None or other.values is None:
            return self.work == other.work
        if {self.at_load, other.at_load} == {True, False}:
            return False
        if self.ops is not None and other.ops is not None and self.ops != other.ops:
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
    if not program.sites:
        sites = [_outlined_export(op, export) for op, _, export in dispatchables(program) if export]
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
        work_kind=entry.label.kind,
        layer=entry.label.layer,
        ops=_op_phrases(kernel) if kernel else None,
    )


def _outlined_export(op: Op, export: Export) -> OutlinedSite:
    """Returns an export that nothing dispatches as a site that runs once."""
    kernel = export.function
    cost = lone_cost(export)
    return OutlinedSite(
        line=op.line,
        offset=op.start,
        symbol=export.reference,
        kind=_kind_of(export, number_or_none(cost.flops)),
        root_op=cost.root.name if cost.root else None,
        flops=number_or_none(cost.flops),
        bytes=number_or_none(cost.bytes),
        at_load=False,
        structure=_computation_digest(kernel) if kernel else export.reference,
        origins=[],
        calls=1,
        values=digest(*_constants_used(kernel)),
        work_kind=kind_of(export),
        ops=_op_phrases(kernel) if kernel else None,
    )


def _op_phrases(kernel: Op) -> list[str]:
    """Returns a few words for each op that a kernel computes with, by which a change to it can be shown."""

    def phrases() -> Iterator[str]:
        constants = {op.results[0]: op for op in kernel.find("arith.constant") if op.results}
        yield from settings_of(kernel)
        for outer in _computing_ops(kernel):
            for op in outer.walk():
                if op.name.endswith(_PLUMBING_OPS):
                    continue
                view = op.view_or_none if op is outer else None
                yield " ".join([op.name, *map(_brief_type, view.result_types[:1] if view else ())])
                yield from settings_of(op)
                used = (constants.get(name.decode()) for name in _VALUE_NAME.findall(op.own_text().encode("latin-1")))
                values = (each.view_or_none.optional("value") for each in used if each and each.view_or_none)
                yield from (f"constant {value}" for value in values if value and not value.startswith("dense"))

    return own_cache(kernel, "op phrases", lambda: list(phrases()))


def _brief_type(text: str) -> str:
    """Returns a type with a word in the place of its encoding or layout, which can fill several lines."""
    shaped = shaped_type(text)
    return f"{shaped.kind}<{shaped}, encoded>" if shaped and shaped.attributes else text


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
