"""Answers the requests that fill the Dispatches view and the heat marks of our extension."""

import asyncio
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dispatchlens.errors import UsageError
from dispatchlens.lsp.measurements import OPTIMIZATION
from dispatchlens.lsp.messages import (
    SITES,
    TIMES,
    Figures,
    GroupRow,
    LineTime,
    SiteRow,
    SitesParams,
    SiteTexts,
    read_message,
)
from dispatchlens.lsp.server import LensServer, response_error
from dispatchlens.lsp.snapshots import Snapshot
from dispatchlens.wording.phrases import export_name
from dispatchlens_analyses.effects.totals import SiteCost, site_cost
from dispatchlens_analyses.model.functions import function_name
from dispatchlens_analyses.model.program import default_chunk, program_of
from dispatchlens_analyses.model.sites import Site
from dispatchlens_analyses.statistics.groups import Grouping, group_name
from dispatchlens_analyses.statistics.labels import SiteLabel, label_of
from dispatchlens_analyses.symbolic.sizes import number_or_none
from dispatchlens_analyses.units import byte_size, duration, flop_count


class _GroupedRow(NamedTuple):
    row: SiteRow
    group: str
    function: str
    """Each function has its own groups, so that they add up to its call."""


def register(server: LensServer) -> None:
    server.on(SITES, _sites)
    server.on(TIMES, _times)


def _read_params(params: object, method: str) -> SitesParams:
    try:
        return read_message(params, SitesParams, method)
    except UsageError as error:
        raise response_error(error) from None


async def _sites(server: LensServer, params: object) -> object:
    """Returns every site of a document, or their groups."""
    request = _read_params(params, SITES)
    document = server.documents.get(request.uri)
    rows = await document.query_in_steps(functools.partial(_rows, by=request.by)) if document else []

    def answer() -> object:
        return server.protocol.encoded([each.row for each in rows] if request.by == "site" else _groups(rows))

    return await asyncio.to_thread(answer)


async def _times(server: LensServer, params: object) -> object:
    document = server.documents.get(_read_params(params, TIMES).uri)
    times = await document.query_in_steps(_line_times) if document else []
    return await asyncio.to_thread(server.protocol.encoded, times)


def _line_times(snapshot: Snapshot) -> Iterator[LineTime]:
    for op in snapshot.measured_ops():
        if time := sum(message.time.call_ns or 0 for message in snapshot.messages_at(op) if message.time):
            yield LineTime(line=op.line - 1, time=time)


def _rows(snapshot: Snapshot, by: Grouping) -> Iterator[_GroupedRow]:
    parsed = snapshot.content
    program = snapshot.compiled.program if snapshot.compiled else program_of(parsed.chunks[default_chunk(parsed)])
    shapes = snapshot.environment.input_shapes(program)
    for site in program.sites:
        cost = site_cost(program, site, shapes)
        label = label_of(program, site, cost.dry_run)
        row = _site_row(snapshot, site, cost, label)
        yield _GroupedRow(row, group_name(by, row.line + 1, site.symbol, label), function_name(cost.dry_run.function))


def _groups(rows: Sequence[_GroupedRow]) -> list[GroupRow]:
    groups: dict[tuple[str, str], list[SiteRow]] = {}
    for row, name, function in rows:
        groups.setdefault((name, function), []).append(row)
    has_several_functions = len({function for _, function in groups}) > 1
    return [
        _group_row(f"{name} in {function}" if has_several_functions else name, sites)
        for (name, function), sites in groups.items()
    ]


def _site_row(snapshot: Snapshot, site: Site, cost: SiteCost, label: SiteLabel) -> SiteRow:
    op = snapshot.source_op(site) or site.op
    messages = snapshot.messages_at(op)
    if snapshot.compiled:
        # The op may have become several sites. The optimised module has others, so its choices are about the whole op.
        messages = [each for each in messages if snapshot.site_of(op, each) == site or each.code == OPTIMIZATION]
    timing = next((message for message in messages if message.time), None)
    time = timing.time if timing else None
    calls = time.calls if time else number_or_none(cost.calls)
    figures: Figures = {
        "flops": number_or_none(cost.cost.flops * cost.calls),
        "bytes": number_or_none(cost.cost.bytes * cost.calls),
        "time": time.call_ns if time else None,
    }
    texts = SiteTexts(
        flops=flop_count(cost.cost.flops),
        bytes=byte_size(cost.cost.bytes),
        time=duration(time.execution_ns) if time and time.execution_ns else None,
        iree_time=duration(time.baseline_ns) if time and time.baseline_ns else None,
    )
    return SiteRow(
        line=op.line - 1,
        name=export_name(site.symbol),
        label=label.name,
        calls=calls,
        figures=figures,
        headlines=_headlines(figures, flops=texts.flops, bytes=texts.bytes),
        texts=texts,
        detail=timing.text if timing else None,
        remarks=[message.hint for message in messages if message.hint],
    )


def _group_row(name: str, sites: list[SiteRow]) -> GroupRow:
    figures: Figures = {}
    for measure in sites[0].figures:
        parts = [site.figures[measure] for site in sites]
        figures[measure] = None if None in parts else sum(filter(None, parts))
    return GroupRow(name=name, sites=sites, figures=figures, headlines=_headlines(figures))


def _headlines(figures: Figures, flops: str = "?", bytes: str = "?") -> dict[str, str]:
    """Returns each figure with its unit. `flops` and `bytes` stand in for one that is no number."""
    return {
        "flops": flops if figures["flops"] is None else flop_count(figures["flops"]),
        "bytes": bytes if figures["bytes"] is None else byte_size(round(figures["bytes"])),
        "time": "not timed" if figures["time"] is None else duration(figures["time"]),
    }
