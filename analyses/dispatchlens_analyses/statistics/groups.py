"""Sites in groups, such as the layers of a model. The figures of the groups add up to those of the function."""

from collections.abc import Callable, Sequence
from typing import Literal, get_args

from msgspec import UNSET, UnsetType

from dispatchlens_analyses.effects.gaps import missed_work
from dispatchlens_analyses.effects.totals import totals_of
from dispatchlens_analyses.host.dry_runs import DryRun
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.statistics.figures import Explained, FigureOf, figure_fields
from dispatchlens_analyses.statistics.labels import SiteLabel, label_of
from dispatchlens_grammar.positions import place_name
from dispatchlens_grammar.tree import Op

Grouping = Literal["site", "export", "kind", "layer", "source"]
GROUPINGS: tuple[Grouping, ...] = get_args(Grouping)


class Group(Explained, frozen=True, kw_only=True):
    """The sites of a call that share a line, an export, a kind, a layer or a source."""

    name: str
    """What they share. A name in parentheses stands for what has none."""
    sites: int
    """How many sites there are."""
    flops: int | None
    """The arithmetic of all their executions in one call."""
    bytes: int | None
    """The bytes that those read and write."""
    in_call_ns: float | None = None
    """The time that those take inside the whole call, if it was measured."""
    alone_ns: float | None = None
    """The time that they take one by one, if it was measured."""
    noisy: bool | UnsetType = UNSET
    """In a profile, whether noisy timings make up a quarter or more of its time in the call, or else of that alone."""

    flops_figure = FigureOf("flops")
    bytes_figure = FigureOf("bytes")


def group_name(by: Grouping, line: int, symbol: str, label: SiteLabel | None) -> str:
    """Returns the name of the group that a site is in."""
    export = symbol.rpartition("::")[2].removeprefix("@")
    if by in ("site", "export"):
        return export if by == "export" else f"{place_name(line)} {export}"
    if label is None:
        return f"(no {by})"
    names = {"kind": label.kind.value, "layer": label.layer, "source": label.node or label.source}
    return names[by] or f"(no {by})"


def groups_in(program: Program, run: DryRun, by: Grouping, line_of: Callable[[Op], int]) -> list[Group]:
    """Returns the groups of the sites that a call reaches, in the order in which it does."""
    members: dict[str, list[Op]] = {}
    for op in run.dispatches:
        if site := program.site_of(op):
            name = group_name(by, line_of(op), site.symbol, label_of(program, site, run))
            members.setdefault(name, []).append(op)
    groups = [_group(name, ops, run) for name, ops in members.items()]
    if (missed := missed_work(run)) != 0:
        groups.append(Group(name="(not evaluated)", sites=0, **figure_fields(flops=missed, bytes=missed)))
    return groups


def _group(name: str, ops: Sequence[Op], run: DryRun) -> Group:
    totals = totals_of(dispatch for op in ops for dispatch in run.dispatches[op])
    return Group(
        name=name, sites=len(ops), **figure_fields(flops=totals.flops, bytes=totals.bytes_read + totals.bytes_written)
    )
