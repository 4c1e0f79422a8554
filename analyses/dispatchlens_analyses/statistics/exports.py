"""The statistics of each export: its interface, and the sites that dispatch it."""

from collections.abc import Mapping, Sequence

import msgspec
from msgspec import UNSET, Struct, UnsetType

from dispatchlens_analyses.effects.costs import Cost, cost_of, has_fixed_cost, root_op
from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.lone_exports import without_site
from dispatchlens_analyses.model.executables import Export, exports_of
from dispatchlens_analyses.model.functions import argument_types_of
from dispatchlens_analyses.model.interfaces import binding_alignments
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.model.sites import Site
from dispatchlens_analyses.statistics.figures import TextByKey, figure_fields
from dispatchlens_analyses.statistics.generated_code import CodegenFigures
from dispatchlens_analyses.statistics.sites import SiteStatistics
from dispatchlens_analyses.symbolic.nodes import unknown
from dispatchlens_grammar.positions import Line
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.types import is_scalar


class ExportStatistics(Struct, frozen=True, kw_only=True):
    """An entry point of an executable."""

    symbol: str
    """The full reference to the export, with its variant."""
    line: Line
    """The line that declares it."""
    operands: int | None
    """How many scalars the kernel takes. This is not known for an export without a body."""
    binding_alignments: list[int | None] | None
    """The alignment in bytes that the kernel states for each binding."""
    sites: list[Line]
    """The lines of the sites that dispatch it."""
    workloads: list[list[int | None]]
    """The distinct workloads of those sites."""
    root_op: str | None
    """The op of the kernel that does most of the work."""
    flops: int | UnsetType | None = UNSET
    """In a file without sites, the arithmetic of one execution."""
    bytes_read: int | UnsetType | None = UNSET
    """In a file without sites, the distinct bytes that one execution reads."""
    bytes_written: int | UnsetType | None = UNSET
    """In a file without sites, the distinct bytes that one execution writes."""
    unknown: TextByKey = UNSET
    """The reason for each of those figures that is null."""
    codegen: CodegenFigures | UnsetType = UNSET
    """With `--codegen`, what IREE generates for it."""


def export_statistics(program: Program, site_entries: Mapping[Site, SiteStatistics]) -> list[ExportStatistics]:
    """Returns an entry for each export."""
    callers: dict[Export, list[SiteStatistics]] = {}
    for site, site_entry in site_entries.items():
        for export in program.exports_at(site):
            callers.setdefault(export, []).append(site_entry)
    exports = [export for executable in program.executables for export in exports_of(executable)]
    if not program.sites:
        return [_with_cost(_entry(export, ()), lone_cost(export)) for export in exports]
    return [_entry(export, callers.get(export, [])) for export in exports]


def lone_cost(export: Export) -> Cost:
    """Returns the cost of an export that nothing dispatches, which is known if its sizes are static."""
    try:
        return cost_of(without_site(export))
    except ProgramError as error:
        return Cost.not_known(unknown(error.message))


def cost_at_any_site(export: Export | None) -> Cost | None:
    """Returns the cost of one execution of an export, or None if that depends on what a site gives it."""
    if export is None:
        return Cost.not_known(unknown("its executable is not in this file"))
    try:
        return cost_of(without_site(export)) if has_fixed_cost(export) else None
    except ProgramError as error:
        return Cost.not_known(unknown(error.message)) if export.function is None else None


def _with_cost(entry: ExportStatistics, cost: Cost) -> ExportStatistics:
    fields = figure_fields(flops=cost.flops, bytes_read=cost.bytes_read, bytes_written=cost.bytes_written)
    del fields["expressions"]  # An export without a site has no dynamic sizes.
    return msgspec.structs.replace(entry, **fields)


def _entry(export: Export, callers: Sequence[SiteStatistics]) -> ExportStatistics:
    function = export.function
    return ExportStatistics(
        symbol=export.reference,
        line=(export.op or export.executable).line,
        operands=_operand_count(function) if function else None,
        binding_alignments=binding_alignments(export) if function else None,
        sites=[caller.line for caller in callers],
        workloads=_distinct_workloads(callers),
        root_op=_root_op_name(export, callers),
    )


def _operand_count(function: Op) -> int:
    """Returns the number of scalars, which are arguments in the stream phase and loads of push constants after it."""
    scalar_arguments = sum(is_scalar(argument_type) for argument_type in argument_types_of(function))
    return scalar_arguments + len(function.find("hal.interface.constant.load"))


def _distinct_workloads(callers: Sequence[SiteStatistics]) -> list[list[int | None]]:
    distinct = {tuple(caller.workload) for caller in callers if caller.workload}
    # They are sorted as text because a size may be None.
    return sorted((list(workload) for workload in distinct), key=str)


def _root_op_name(export: Export, callers: Sequence[SiteStatistics]) -> str | None:
    """Returns the root op of the first site, which knows the sizes, or else a guess from the kernel alone."""
    if callers:
        return callers[0].root_op
    root = root_op(export)
    return root.name if root else None
