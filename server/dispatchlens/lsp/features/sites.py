"""Answers `dispatchlens/sites`, which fills the Dispatches view of our extension."""

import msgspec

from dispatchlens.errors import UsageError
from dispatchlens.lsp.documents import OpenDocument
from dispatchlens.lsp.fingerprints import current_measurements
from dispatchlens.lsp.measurements import TIMING, Message, SiteTime
from dispatchlens.lsp.messages import SITES, DocumentParams, SiteFigures, SiteRow, SiteTexts, read_message
from dispatchlens.lsp.server import LensServer, response_error
from dispatchlens.wording.phrases import export_name
from dispatchlens_analyses.model.program import default_chunk, program_of
from dispatchlens_analyses.model.sites import Site
from dispatchlens_analyses.statistics.costs import Cost
from dispatchlens_analyses.statistics.totals import site_cost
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
    timings = _timings(document)
    rows = []
    for site in program.sites:
        op = _op_in_document(document, site)
        cost = site_cost(program, site, shapes).cost
        rows.append(_row(site, op, cost, timings.get((op, site.symbol))))
    return rows


def _timings(document: OpenDocument) -> dict[tuple[Op, str], Message]:
    """Returns the timings by op and symbol, since one op of an input program may have become several sites."""
    timings = {}
    for measurement, op in current_measurements(document, TIMING):
        if time := measurement.message.time:
            timings[op, time.symbol] = measurement.message
    return timings


def _op_in_document(document: OpenDocument, site: Site) -> Op:
    if document.compiled is None:
        return site.op
    return document.op_behind(document.compiled, site.op) or site.op


def _row(site: Site, op: Op, cost: Cost, timing: Message | None) -> SiteRow:
    time = timing.time if timing else None
    execution_ns = _execution_ns(time)
    call_ns = execution_ns * (time.calls or 1) if time and execution_ns else None
    return SiteRow(
        line=op.line - 1,
        name=export_name(site.symbol),
        figures=SiteFigures(flops=number_or_none(cost.flops), bytes=number_or_none(cost.bytes), time=call_ns),
        texts=SiteTexts(
            flops=flop_count(cost.flops),
            bytes=byte_size(cost.bytes),
            time=duration(execution_ns) if execution_ns else None,
        ),
        detail=timing.text if timing else None,
    )


def _execution_ns(time: SiteTime | None) -> float | None:
    if time is None:
        return None
    return time.median_ns or time.mean_ns
