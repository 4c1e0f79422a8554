"""The statistics of each dispatch site."""

from msgspec import UNSET, UnsetType

from dispatchlens_analyses.effects.memory import memory_of
from dispatchlens_analyses.effects.totals import SiteCost, site_cost
from dispatchlens_analyses.host.dry_runs import Inputs
from dispatchlens_analyses.model.functions import function_kind, function_name
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.model.sites import Site
from dispatchlens_analyses.statistics.figures import Explained, FigureOf, figure_fields
from dispatchlens_analyses.statistics.generated_code import CodegenFigures
from dispatchlens_analyses.statistics.labels import SiteLabel, label_of
from dispatchlens_analyses.symbolic.nodes import Index
from dispatchlens_analyses.symbolic.sizes import number_or_none
from dispatchlens_grammar.positions import Line


class SiteStatistics(Explained, frozen=True, kw_only=True):
    """What one execution of a dispatch site costs."""

    line: Line
    """The line on which the site starts."""
    function: str
    """The function that holds the site."""
    entry_point: str
    """The public function or initializer whose call these figures describe."""
    symbol: str
    """The reference to the export, as the site writes it."""
    export: str | None
    """The full reference to the export that runs, with its variant."""
    flops: int | None
    """The arithmetic, compare and math ops on data. A multiply-add counts as 2."""
    bytes_read: int | None
    """The distinct bytes of its bindings that the kernel reads."""
    bytes_written: int | None
    """The distinct bytes of its bindings that the kernel writes."""
    calls: int | None
    """How often one call of the entry point reaches the site."""
    live_bytes: int | None
    """The transient bytes that are live while the site runs."""
    intensity: float | None
    """FLOPs for each byte that is read or written."""
    varies: bool
    """Whether a later execution costs something else than the first, which the figures describe."""
    at_load: bool
    """Whether the site runs in an initializer, and so not in any call."""
    root_op: str | None
    """The op of the kernel that does most of the work."""
    workload: list[int | None] | None
    """The workload operands. A site that no call reaches has none."""
    reads: list[str]
    """The type of each tensor that the kernel reads."""
    writes: list[str]
    """The type of each tensor that the kernel writes."""
    label: SiteLabel
    """What the site is, in the model's terms."""
    codegen: CodegenFigures | UnsetType = UNSET
    """With `--codegen`, what IREE generates for it."""

    flops_figure = FigureOf("flops")
    bytes_read_figure = FigureOf("bytes_read")
    bytes_written_figure = FigureOf("bytes_written")
    calls_figure = FigureOf("calls")
    live_bytes_figure = FigureOf("live_bytes")


def site_statistics(program: Program, site: Site, inputs: Inputs | None) -> SiteStatistics:
    """Returns the statistics of a site's first execution, in the first entry point that reaches it."""
    execution = site_cost(program, site, inputs)
    cost = execution.cost
    entry_point = execution.dry_run.function
    dispatch = execution.dispatch
    return SiteStatistics(
        line=site.op.line,
        function=function_name(site.function),
        entry_point=function_name(entry_point),
        symbol=site.symbol,
        export=dispatch.export.reference if dispatch and dispatch.export else None,
        **figure_fields(
            flops=cost.flops,
            bytes_read=cost.bytes_read,
            bytes_written=cost.bytes_written,
            calls=execution.calls,
            live_bytes=_live_bytes(execution),
        ),
        intensity=cost.intensity,
        varies=execution.varies,
        at_load=function_kind(entry_point) == "initializer",
        root_op=cost.root.name if cost.root else None,
        workload=[number_or_none(size) for size in dispatch.workload] if dispatch else None,
        reads=[access.type for access in cost.accesses if access.type and not access.is_write],
        writes=[access.type for access in cost.accesses if access.type and access.is_write],
        label=label_of(program, site, execution.dry_run),
    )


def _live_bytes(execution: SiteCost) -> Index:
    if execution.dispatch is None:
        # The site is not reached, so this is an unknown that carries the reason.
        return execution.cost.flops
    return memory_of(execution.dry_run).live_bytes_at(execution.dispatch)
