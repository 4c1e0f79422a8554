"""`stats`: the counts, costs, memory and dependencies of a module."""

import msgspec
from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from dispatchlens.comparing.budgets import parse_budget
from dispatchlens.workspace.calls import CallSpec, resolve
from dispatchlens.workspace.hosting import give_sizes
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.advice.advising import advise
from dispatchlens_analyses.advice.evidence import Advice
from dispatchlens_analyses.host.dry_runs import Inputs, dry_run
from dispatchlens_analyses.model.dispatchables import dispatchables
from dispatchlens_analyses.statistics.excerpts import Excerpts, excerpts_of
from dispatchlens_analyses.statistics.generated_code import CompiledExecutable
from dispatchlens_analyses.statistics.groups import Group, Grouping, groups_in
from dispatchlens_analyses.statistics.memory_needs import MemoryFit, memory_fit
from dispatchlens_analyses.statistics.whole_program import Statistics, sites_described, statistics
from dispatchlens_grammar.tree import Op


class StatsRequest(msgspec.Struct, frozen=True, kw_only=True):
    """Asks for the statistics of every function. The call's inputs give the dynamic sizes of one."""

    call: CallSpec = CallSpec()
    budgets: tuple[str, ...] = ()
    """Conditions that must not hold, such as `dispatches > 200`."""
    with_excerpts: bool = False
    is_brief: bool = False
    """Whether to leave out the functions that the call does not reach, if it names one."""
    by: Grouping | None = None
    memory_budget: int | None = None
    with_codegen: bool = False
    """Whether IREE compiles each executable, for the figures of its code."""


class Overview(msgspec.Struct, frozen=True, kw_only=True):
    """Advice and groups for one function. In a file with several, `--function` chooses it."""

    function: str | None = None
    """That function."""
    advice: list[Advice] = []
    """What to change."""
    groups: list[Group] | UnsetType = UNSET
    """With `--by`, the sites of a call in groups."""
    memory_fit: MemoryFit | UnsetType = UNSET
    """With `--memory-budget`, how large its dynamic sizes may be."""
    executables: list[CompiledExecutable] | UnsetType = UNSET
    """With `--codegen`, each executable of the module and the time that it takes to compile."""


class StatsOutcome(msgspec.Struct, frozen=True, kw_only=True):
    """The statistics, and what else was asked for."""

    statistics: Statistics
    overview: Overview
    breaches: list[str]
    """A sentence for each budget that is not kept."""
    excerpts: Excerpts | None
    """The IR of submissions and executables. An input program has none that the user could look up."""


def stats(workspace: Workspace, request: StatsRequest) -> StatsOutcome:
    """Returns the statistics. A module with errors has them too, as long as its text can be followed."""
    request = replace(request, call=give_sizes(workspace, request.call))
    source = workspace.source
    if source.program.has_gaps:
        workspace.note("dots stand for parts of this program, and the counts cover only what is there")
    call = resolve(source, workspace.settings, request.call)
    shapes = call.input_shapes()
    program = source.program
    function = call.function() if request.by or request.memory_budget else call.function_if_clear()
    with source.placing_errors():
        only = function if request.is_brief and call.function_name and not request.budgets else None
        result = source.with_own_lines(statistics(program, shapes, only))
        overview = source.with_own_lines(_overview(workspace, function, shapes, request)) if function else Overview()
        excerpts = excerpts_of(program, result) if request.with_excerpts and not source.original else None
    if request.with_codegen:
        result, executables = _with_codegen(workspace, result, only)
        overview = replace(overview, executables=executables)
    verdicts = [parse_budget(text).breach(result, program.has_gaps) for text in request.budgets]
    breaches = list(filter(None, verdicts))
    return StatsOutcome(statistics=result, overview=overview, breaches=breaches, excerpts=excerpts)


def _with_codegen(
    workspace: Workspace, result: Statistics, only: Op | None
) -> tuple[Statistics, list[CompiledExecutable]]:
    from dispatchlens.operations.generate_code import generate_code

    program = workspace.source.program
    described = sites_described(program, only) if program.sites else dispatchables(program)
    code = generate_code(workspace, {each.op.start for each in described})
    figures = [code.sites[each.op.start].figures for each in described]
    sites = [replace(site, codegen=each) for site, each in zip(result.dispatches, figures)]
    symbols = [site.export for site in sites] or [each.symbol for each in described]
    by_export = dict(zip(symbols, figures))
    exports = [replace(export, codegen=by_export.get(export.symbol, UNSET)) for export in result.exports]
    return replace(result, dispatches=sites, exports=exports), code.executables


def _overview(workspace: Workspace, function: Op, shapes: Inputs, request: StatsRequest) -> Overview:
    source = workspace.source
    program = source.program
    run = dry_run(program, function, shapes)
    budget = request.memory_budget
    return Overview(
        function=function.symbol,
        advice=advise(program, run, workspace.settings.iree_compile_flags),
        groups=groups_in(program, run, request.by, source.line) if request.by else UNSET,
        memory_fit=memory_fit(program, dry_run(program, function), budget) if budget else UNSET,
    )
