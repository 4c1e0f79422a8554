"""Why two programs differ: their changed sites in groups, their memory, and the changed ops of their kernels."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import msgspec

from dispatchlens.comparing.outlines import Outline, SiteSummary
from dispatchlens.comparing.site_changes import SiteChange, SiteStatus
from dispatchlens.comparing.totals import TotalChange, growth, sum_if_known
from dispatchlens_analyses.statistics.generated_code import CodegenFigures
from dispatchlens_analyses.statistics.whole_program import Statistics

_MEMORY_FIGURES = ("weights", "state", "transients", "load_peak")
_NO_FIGURES_OF_CODE = ("compile_ns", "unknown")  # One run's time would differ every time.
_LAYER_NUMBER = re.compile(r"(?<=[./])\d+(?=[./]|$)")
_REPEATS_APART = 2
_PAIRED = (SiteStatus.SAME, SiteStatus.CHANGED)


class GroupWork(msgspec.Struct, frozen=True, kw_only=True):
    """What the sites of a group do on one side."""

    sites: int
    """How many there are."""
    flops: int | None
    """The arithmetic of all their executions."""
    bytes: int | None
    """The bytes that those read and write."""
    alone_ns: float | None
    """The time that those take one by one, if it was measured."""


class ChangedGroup(msgspec.Struct, frozen=True, kw_only=True):
    """The sites of a kind or a layer that are not the same on both sides."""

    name: str
    """The kind, or the layer. `*` stands for the numbers of repeated layers."""
    before: GroupWork
    """Those of the first program."""
    after: GroupWork
    """Those of the second program."""


class FigureChange(msgspec.Struct, frozen=True):
    """A figure of generated code that differs."""

    before: Any
    """Its value in the first program."""
    after: Any
    """Its value in the second program."""


class KernelChange(msgspec.Struct, frozen=True, kw_only=True):
    """How the kernel of some paired sites has changed."""

    before: str
    """The export of the first of those sites in the first program."""
    after: str
    """Its export in the second program."""
    sites: int
    """How many sites have changed in this way."""
    removed: list[str]
    """The ops, constants and configuration entries that only the first kernel has."""
    added: list[str]
    """Those that only the second has."""
    codegen: dict[str, FigureChange]
    """With `--codegen`, the figures of the generated code that differ."""


class Causes(msgspec.Struct, frozen=True, kw_only=True):
    """Why two programs differ. The largest change comes first in each list."""

    by_kind: list[ChangedGroup] = []
    """The changed sites of the calls, by their kind of work."""
    by_layer: list[ChangedGroup] = []
    """The same sites by their layer, if any has one."""
    at_load: list[ChangedGroup] = []
    """The changed sites that run when the module is loaded, by their kind of work."""
    memory: dict[str, TotalChange] = {}
    """Which of the bytes of `weights`, `state`, `transients` and `load_peak` differ. Saved profiles do not say."""
    kernels: list[KernelChange] = []
    """The changes to the kernels of paired sites."""


def causes_of(
    sites: Sequence[SiteChange],
    before: Outline,
    after: Outline,
    code: Sequence[Mapping[int, CodegenFigures]] = ({}, {}),
) -> Causes:
    """Returns the causes that the sites show. `code` has the figures of each side, by the offsets of its sites."""
    old, new = _changed_sites(sites)

    def groups(name_of: Callable[[SiteSummary], str], at_load: bool) -> list[ChangedGroup]:
        members = ([each for each in side if bool(each[0].at_load) is at_load] for side in (old, new))
        return _groups(name_of, *members)

    layers = _layer_names({site.layer for site, _ in (*old, *new) if site.layer and not site.at_load})
    return Causes(
        by_kind=groups(_kind_name, at_load=False),
        by_layer=groups(lambda site: layers.get(site.layer or "", "(no layer)"), at_load=False) if layers else [],
        at_load=groups(_kind_name, at_load=True),
        kernels=_kernel_changes(sites, before, after, code),
    )


def memory_changes(before: Statistics, after: Statistics) -> dict[str, TotalChange]:
    """Returns the parts of the memory that differ, each for the function that needs most of it."""

    def most(statistics: Statistics, name: str) -> int | None:
        figures = [getattr(function.memory, name) for function in statistics.functions if function.memory]
        return None if None in figures else max(figures, default=None)

    pairs = {name: (most(before, name), most(after, name)) for name in _MEMORY_FIGURES}
    return {
        name: TotalChange(before=old, after=new, change=growth(old, new))
        for name, (old, new) in pairs.items()
        if old != new
    }


_TimedSite = tuple[SiteSummary, float | None]


def _changed_sites(sites: Sequence[SiteChange]) -> tuple[list[_TimedSite], list[_TimedSite]]:
    """Returns the sites of each side that are not the same. The partner of a fused or split site has its own pair."""
    old = [
        (each.before, each.before_ns)
        for each in sites
        if each.before and each.status not in (SiteStatus.SAME, SiteStatus.SPLIT)
    ]
    new = [
        (each.after, each.after_ns)
        for each in sites
        if each.after and each.status not in (SiteStatus.SAME, SiteStatus.FUSED)
    ]
    return old, new


def _kind_name(site: SiteSummary) -> str:
    return str(site.work_kind or site.kind)


def _layer_names(layers: set[str]) -> dict[str, str]:
    """Returns the group of each layer. Where many repeats of one have changed, they share a group."""
    patterns = {layer: _LAYER_NUMBER.sub("*", layer) for layer in layers}
    repeats = Counter(patterns.values())
    return {layer: pattern if repeats[pattern] > _REPEATS_APART else layer for layer, pattern in patterns.items()}


def _groups(name_of: Callable[[SiteSummary], str], *sides: Iterable[_TimedSite]) -> list[ChangedGroup]:
    members: dict[str, tuple[list[_TimedSite], list[_TimedSite]]] = defaultdict(lambda: ([], []))
    for position, side in enumerate(sides):
        for site, time in side:
            members[name_of(site)][position].append((site, time))
    groups = [ChangedGroup(name=name, before=_work(old), after=_work(new)) for name, (old, new) in members.items()]
    return sorted(groups, key=_size_of_change, reverse=True)


def _work(sites: Sequence[_TimedSite]) -> GroupWork:
    def in_all_calls(figure: int | None, site: SiteSummary) -> int | None:
        return None if figure is None or site.calls is None else figure * site.calls

    is_timed = bool(sites) and all(time for _, time in sites)
    return GroupWork(
        sites=len(sites),
        flops=sum_if_known(in_all_calls(site.flops, site) for site, _ in sites),
        bytes=sum_if_known(in_all_calls(site.bytes, site) for site, _ in sites),
        alone_ns=round(sum((time or 0) * (site.calls or 1) for site, time in sites), 1) if is_timed else None,
    )


def _size_of_change(group: ChangedGroup) -> tuple[float, ...]:
    names = ("alone_ns", "flops", "bytes", "sites")
    return tuple(abs((getattr(group.after, name) or 0) - (getattr(group.before, name) or 0)) for name in names)


def _kernel_changes(
    sites: Sequence[SiteChange], before: Outline, after: Outline, code: Sequence[Mapping[int, CodegenFigures]]
) -> list[KernelChange]:
    old_ops, new_ops = ({site.offset: site.ops for site in outline.sites} for outline in (before, after))
    changes: dict[str, KernelChange] = {}
    for site in sites:
        if site.status not in _PAIRED or site.before is None or site.after is None:
            continue
        old, new = old_ops[site.before.offset], new_ops[site.after.offset]
        removed, added = ([], []) if old is None or new is None else (_only_in(old, new), _only_in(new, old))
        codegen = _figure_changes(code[0].get(site.before.offset), code[1].get(site.after.offset))
        if removed or added or codegen:
            first = KernelChange(
                before=site.before.symbol,
                after=site.after.symbol,
                sites=0,
                removed=removed,
                added=added,
                codegen=codegen,
            )
            key = repr((removed, added, codegen))
            change = changes.get(key, first)
            changes[key] = msgspec.structs.replace(change, sites=change.sites + 1)
    return sorted(changes.values(), key=lambda change: -change.sites)


def _only_in(ops: Sequence[str], others: Sequence[str]) -> list[str]:
    return list((Counter(ops) - Counter(others)).elements())


def _figure_changes(before: CodegenFigures | None, after: CodegenFigures | None) -> dict[str, FigureChange]:
    if before is None or after is None:
        return {}
    if before.failure != after.failure:
        return {"failure": FigureChange(before.failure, after.failure)}  # The others are then missing, not changed.
    figures = zip(before.__struct_fields__, msgspec.structs.astuple(before), msgspec.structs.astuple(after))
    return {
        name: FigureChange(old, new) for name, old, new in figures if old != new and name not in _NO_FIGURES_OF_CODE
    }
