"""Answers `dispatchlens/sites`, which fills the Dispatches view of our extension."""

from collections.abc import Sequence

import msgspec

from dispatchlens.errors import UsageError
from dispatchlens.lsp.measurements import OPTIMIZATION
from dispatchlens.lsp.messages import SITES, Figures, GroupRow, SiteRow, SitesParams, SiteTexts, read_message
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


def register(server: LensServer) -> None:
    server.on(SITES, _sites)


async def _sites(server: LensServer, params: object) -> object:
    try:
        request = read_message(params, SitesParams, SITES)
    except UsageError as error:
        raise response_error(error) from None
    document = server.documents.get(request.uri)
    return await document.query(lambda snapshot: msgspec.to_builtins(_rows(snapshot, request.by))) if document else []


def _rows(snapshot: Snapshot, by: Grouping) -> Sequence[SiteRow | GroupRow]:
    """Returns every site of a document, or their groups. Each function has its own, so that they add up to its call."""
    parsed = snapshot.content
    program = snapshot.compiled.program if snapshot.compiled else program_of(parsed.chunks[default_chunk(parsed)])
    shapes = snapshot.environment.input_shapes(program)
    rows = []
    groups: dict[tuple[str, str], list[SiteRow]] = {}
    for site in program.sites:
        snapshot.stop_if_cancelled()
        cost = site_cost(program, site, shapes)
        label = label_of(program, site, cost.dry_run)
        row = _site_row(snapshot, site, cost, label)
        rows.append(row)
        name = group_name(by, row.line + 1, site.symbol, label)
        groups.setdefault((name, function_name(cost.dry_run.function)), []).append(row)
    if by == "site":
        return rows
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
        messages = [each for each in messages if each.site_offset == site.op.start or each.code == OPTIMIZATION]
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
