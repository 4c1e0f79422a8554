"""Answers `dispatchlens/sites`, which fills the Dispatches view of our extension."""

import msgspec

from dispatchlens.errors import UsageError
from dispatchlens.lsp.current_results import messages_at
from dispatchlens.lsp.documents import OpenDocument
from dispatchlens.lsp.measurements import OPTIMIZATION, Message
from dispatchlens.lsp.messages import SITES, DocumentParams, SiteFigures, SiteRow, SiteTexts, read_message
from dispatchlens.lsp.server import LensServer, response_error
from dispatchlens.wording.phrases import export_name
from dispatchlens_analyses.effects.totals import SiteCost, site_cost
from dispatchlens_analyses.model.functions import function_name
from dispatchlens_analyses.model.program import Program, default_chunk, program_of
from dispatchlens_analyses.model.sites import Site
from dispatchlens_analyses.statistics.groups import GROUPINGS, group_name
from dispatchlens_analyses.statistics.labels import label_of
from dispatchlens_analyses.symbolic.sizes import number_or_none
from dispatchlens_analyses.units import byte_size, duration, flop_count
from dispatchlens_grammar.tree import Op


def register(server: LensServer) -> None:
    server.on(SITES, _sites)


def _sites(server: LensServer, params: object) -> object:
    try:
        uri = read_message(params, DocumentParams, SITES).uri
    except UsageError as error:
        raise response_error(error) from None
    document = server.documents.get(uri)
    return msgspec.to_builtins(_site_rows(document)) if document else []


def _site_rows(document: OpenDocument) -> list[SiteRow]:
    """Returns every site of a document with its cost, and with its time if it has one that still holds."""
    if document.compiled:
        program = document.compiled.program
    else:
        program = program_of(document.parsed.chunks[default_chunk(document.parsed)])
    shapes = document.input_shapes(program)
    rows = []
    for site in program.sites:
        op = _op_in_document(document, site)
        messages = _messages_of(document, site, op)
        rows.append(_row(program, site, op, site_cost(program, site, shapes), messages))
    return rows


def _messages_of(document: OpenDocument, site: Site, op: Op) -> list[Message]:
    """Returns what still holds about a site. One op of an input program may have become several."""
    messages = messages_at(document, op)
    if document.compiled is None:
        return messages
    # The optimised module may have other sites than these, so its choices are about the whole op.
    return [message for message in messages if message.site_offset == site.op.start or message.code == OPTIMIZATION]


def _op_in_document(document: OpenDocument, site: Site) -> Op:
    if document.compiled is None:
        return site.op
    return document.op_behind(document.compiled, site.op) or site.op


def _row(program: Program, site: Site, op: Op, figures: SiteCost, messages: list[Message]) -> SiteRow:
    timing = next((message for message in messages if message.time), None)
    time = timing.time if timing else None
    cost = figures.cost
    label = label_of(program, site, figures.dry_run)
    return SiteRow(
        line=op.line - 1,
        name=export_name(site.symbol),
        label=label.name,
        groups={by: group_name(by, op.line, site.symbol, label) for by in GROUPINGS},
        function=function_name(figures.dry_run.function),
        calls=time.calls if time else number_or_none(figures.calls),
        figures=SiteFigures(
            flops=number_or_none(cost.flops * figures.calls),
            bytes=number_or_none(cost.bytes * figures.calls),
            time=time.call_ns if time else None,
        ),
        texts=SiteTexts(
            flops=flop_count(cost.flops),
            bytes=byte_size(cost.bytes),
            time=duration(time.execution_ns) if time and time.execution_ns else None,
            iree_time=duration(time.baseline_ns) if time and time.baseline_ns else None,
        ),
        detail=timing.text if timing else None,
        remarks=[message.hint for message in messages if message.hint],
    )
