"""The statistics of each submission: its commands, its resources, and how much of it can run at once."""

from collections import Counter
from collections.abc import Mapping

from msgspec import Struct

from dispatchlens_analyses.effects.dependencies import DependencyGraph, graph_of, waves
from dispatchlens_analyses.effects.gaps import missed_work
from dispatchlens_analyses.effects.totals import totals_of
from dispatchlens_analyses.host.commands import Submission, Wait, submissions_in
from dispatchlens_analyses.host.dry_runs import DryRun
from dispatchlens_analyses.model.functions import function_kind, function_name
from dispatchlens_analyses.statistics.breadcrumbs import breadcrumb
from dispatchlens_analyses.statistics.figures import Explained, FigureOf, figure_fields
from dispatchlens_analyses.symbolic.nodes import total
from dispatchlens_grammar.positions import Line
from dispatchlens_grammar.tree import Op

# A dry run also records a submission for the ops that only move data from a file or the host.
_TRANSFER_OP_MARKS = (".read", ".parameter.", "resource.store")


class GraphNode(Struct, frozen=True, kw_only=True):
    """A command in the dependency graph of a submission."""

    line: Line
    """The line of the command."""
    kind: str
    """Whether it is a `dispatch`, a `copy` or a `fill`."""
    after: list[Line]
    """The lines of the commands that must finish first, because they touch the same bytes."""
    predecessors: list[int]
    """The positions of those commands in the graph. Unlike their lines, these tell all commands apart."""
    site: int | None
    """The position of its site in `dispatches`, or null for a copy or a fill."""
    is_critical: bool
    """Whether the command is on the critical path."""


class SubmissionStatistics(Explained, frozen=True, kw_only=True):
    """A batch of commands that the host hands to the device, as it was first executed."""

    line: Line
    """The line of the op that submits it."""
    path: str
    """The ops around it, from the module down, as IREE's statistics write them."""
    entry_point: str
    """The public function or initializer whose call submits it."""
    at_load: bool
    """Whether that is an initializer."""
    affinity: str | None
    """The device and queue that it asks for, as written."""
    resources: dict[str, int]
    """How many allocations of each lifetime its commands use."""
    commands: dict[str, int]
    """How many commands of each kind it has."""
    resource_bytes: int | None
    """The total size of the allocations that it uses."""
    flops: int | None
    """The arithmetic of all its dispatches."""
    concurrent_share: float | None
    """The fraction of its commands that no barrier separates from some other command."""
    concurrency: float | None
    """How many commands could run at once on average, going by the bytes that they touch."""
    critical_path: list[Line]
    """The lines of the longest chain of commands that must wait for each other."""
    after: list[Line]
    """The lines of the submissions that it waits for."""
    awaited_by: list[Line]
    """The lines at which the host waits for it."""
    graph: list[GraphNode]
    """Its commands, each with those that it must wait for."""

    resource_bytes_figure = FigureOf("resource_bytes")
    flops_figure = FigureOf("flops")


def submission_statistics(run: DryRun, site_positions: Mapping[Op, int]) -> list[SubmissionStatistics]:
    """Returns an entry for each op that submits commands in a dry run. `site_positions` number the program's sites."""
    return [_entry(run, first, site_positions) for first in _first_executions(run) if not _is_transfer(first)]


def _first_executions(run: DryRun) -> list[Submission]:
    """Returns the first submission of each op, in the order in which the ops were last executed."""
    first_by_op = {submission.op: submission for submission in reversed(run.submissions)}
    return list(reversed(first_by_op.values()))


def _is_transfer(submission: Submission) -> bool:
    return any(mark in submission.op.name for mark in _TRANSFER_OP_MARKS)


def _entry(run: DryRun, submission: Submission, site_positions: Mapping[Op, int]) -> SubmissionStatistics:
    graph = graph_of(submission)
    commands = list(graph.predecessors)
    allocations = dict.fromkeys(bound.range.placed.allocation for command in commands for bound in command.ranges)
    lifetimes = Counter(allocation.kind for allocation in allocations)
    resource_bytes = total(allocation.size for allocation in allocations)
    is_complete = submission.op.regions and not any(gap.op and submission.op in gap.op.ancestors() for gap in run.gaps)
    flops = totals_of(commands, start=0 if is_complete else missed_work(run)).flops
    return SubmissionStatistics(
        line=submission.op.line,
        path=breadcrumb(submission.op),
        entry_point=function_name(run.function),
        at_load=function_kind(run.function) == "initializer",
        affinity=_affinity(submission.op),
        resources=dict(sorted(lifetimes.items())),
        commands=dict(Counter(command.kind for command in commands)),
        **figure_fields(resource_bytes=resource_bytes, flops=flops),
        concurrent_share=_concurrent_share(submission),
        concurrency=graph.concurrency,
        critical_path=[command.op.line for command in graph.critical_path],
        after=sorted({earlier.op.line for earlier in submissions_in(submission.awaited)}),
        awaited_by=_lines_that_await(run, submission),
        graph=_graph_nodes(graph, site_positions),
    )


def _affinity(op: Op) -> str | None:
    view = op.view_or_none
    return view.attribute("affinity") if view else None


def _concurrent_share(submission: Submission) -> float | None:
    wave_sizes = [len(wave) for wave in waves(submission.commands)]
    if not wave_sizes:
        return None
    return sum(size for size in wave_sizes if size > 1) / sum(wave_sizes)


def _lines_that_await(run: DryRun, submission: Submission) -> list[Line]:
    return sorted({event.op.line for event in run.events if isinstance(event, Wait) and submission in event.awaited})


def _graph_nodes(graph: DependencyGraph, site_positions: Mapping[Op, int]) -> list[GraphNode]:
    positions = {command: position for position, command in enumerate(graph.predecessors)}
    critical = set(graph.critical_path)
    return [
        GraphNode(
            line=command.op.line,
            kind=command.kind,
            after=[earlier.op.line for earlier in predecessors],
            predecessors=[positions[earlier] for earlier in predecessors],
            site=site_positions.get(command.op),
            is_critical=command in critical,
        )
        for command, predecessors in graph.predecessors.items()
    ]
