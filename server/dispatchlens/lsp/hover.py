"""Hovers: the detail behind a site's hint, a function's memory, a value's type, and an alias's expansion."""

import re
from collections.abc import Iterator, Sequence

from lsprotocol import types

from dispatchlens import phrases
from dispatchlens.lsp.documents import OpenDocument, program_at
from dispatchlens.lsp.hints import compiled_sites
from dispatchlens.lsp.results import OUTPUTS, results_at
from dispatchlens.lsp.server import server
from dispatchlens.lsp.targets import Target, result_at, target_at
from dispatchlens_analyses.host.dry_runs import dry_run
from dispatchlens_analyses.host.values import byte_length
from dispatchlens_analyses.model.program import SITES, Program, Site, enclosing_function
from dispatchlens_analyses.statistics.memory import memory_of
from dispatchlens_analyses.statistics.totals import call_totals, site_cost
from dispatchlens_analyses.symbolic.sizes import expression_text
from dispatchlens_analyses.units import byte_size, counted, flop_count
from dispatchlens_grammar.names import Definition
from dispatchlens_grammar.scanning.scanner import ALIAS
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.patterns import MalformedError
from dispatchlens_grammar.values.types import shaped_type

_SHOWN = 1200
_ROWS = 12


def plain(text: object) -> str:
    """Users' text, with nothing in it that Markdown would act on."""
    return re.sub(r"[\\`*_\[\]<>|#!&~$:@]", lambda found: "\\" + found[0], " ".join(str(text).split()))


def fenced(text: str) -> str:
    shown = (
        re.sub(r'"\x02[^"]*"', '"..."', text if len(text) < _SHOWN else text[:_SHOWN] + " ...")
        .encode("latin-1", "replace")
        .decode("utf-8", "replace")
    )
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`+", shown + "`")))
    return f"{fence}mlir\n{shown}\n{fence}"


def _bullets(items: Sequence[str]) -> str:
    more = [f"and {len(items) - _ROWS} more"] if len(items) > _ROWS else []
    return "\n".join(f"- {plain(item)}" for item in (*items[:_ROWS], *more))


def _site(document: OpenDocument, program: Program, site: Site) -> Iterator[str]:
    found, dispatch, cost, calls, varies = site_cost(program, site, document.shapes(program))
    yield f"**{plain(site.symbol.rpartition('::')[2])}**" + (f" · {plain(cost.root.name)}" if cost.root else "")
    intensity = "" if cost.intensity is None else f" · {cost.intensity:.3g} FLOP/B"
    yield (
        f"{flop_count(cost.flops)} · reads {byte_size(cost.bytes_read)} · "
        f"writes {byte_size(cost.bytes_written)}{intensity}"
    )
    yield (f"Not known: {plain(cost.why_unknown)}" if cost.why_unknown else "")
    if dispatch is None:
        return
    rows = []
    for number, bound in enumerate(dispatch.bindings):
        uses = [
            f"{'writes' if each.is_write else 'reads'} {each.type}"
            for each in cost.accesses
            if each.binding == number and each.type
        ]
        holder = f"{byte_size(bound.range.length)} of {bound.range.placed.allocation.kind} memory"
        rows.append(f"binding {number}: {', '.join(uses) or bound.access}, in {holder}")
    yield _bullets(rows)
    memory, when = (
        memory_of(found),
        "at load"
        if found.function.name == "util.initializer"
        else f"in a call of {plain('@' + (found.function.symbol or ''))}",
    )
    facts = [
        (
            f"Runs {'once' if calls == 1 else counted(calls, 'time')} "
            f"{when}{', at differing cost; this is the first' if varies else ''}"
        ),
        f"{byte_size(memory.live[memory.steps[dispatch]])} of transients live",
        dispatch.workload and f"workload {' × '.join(map(expression_text, dispatch.workload))}",
        dispatch.constants and f"operands {', '.join(expression_text(value) for value, _ in dispatch.constants)}",
    ]
    yield phrases.dotted(*facts)
    yield "; ".join(f"{name} is {meaning}" for name, meaning in found.symbols.items())


def _function(document: OpenDocument, function: Op) -> Iterator[str]:
    program = program_at(function)
    found = dry_run(program, function, document.shapes(program))
    totals, memory = call_totals(found), memory_of(found)
    title = f"@{function.symbol}" if function.symbol else "Initializer"
    yield f"**{plain(title)}**({plain(', '.join(map(str, found.parameters)))})"
    yield (
        f"{counted(totals.dispatches, 'dispatch')} · {flop_count(totals.flops)} · "
        f"reads {byte_size(totals.bytes_read)} · writes {byte_size(totals.bytes_written)}"
    )
    yield f"Peak memory: {byte_size(memory.peak_transient)} transient, {byte_size(memory.peak)} with results"
    if (fullest := memory.fullest) and (tensors := memory.live_at(fullest)):
        yield f"Most is needed at line {fullest.op.line}, {byte_size(memory.live[memory.steps[fullest]])}:"
        yield _bullets(
            [
                f"{byte_size(each.range.length)}: {each.type or 'bytes'}, from line {each.producer.line}"
                for each in tensors
            ]
        )
    yield "; ".join(f"{name} is {meaning}" for name, meaning in found.symbols.items())
    yield from (f"Not evaluated: {plain(gap.with_line())}" for gap in [*found.gaps, found.failure][:3] if gap)


def _named(document: OpenDocument, target: Target) -> Iterator[str]:
    found = target.definition
    if not isinstance(found, Definition):
        head = (
            found.name + " = " + found.anchor.chunk.expand(found.name)
            if found.kind == ALIAS
            else (found.name + found.own_text()).partition("\x01")[0]
        )
        yield fenced(head)
        if found is enclosing_function(found) and found.regions:
            yield from _function(document, found)
        return
    kind, view = found.types[target.result] if target.result < len(found.types) else None, found.op.view_or_none
    value = view.optional("value") if view and found.is_result and found.op.name.endswith("constant") else None
    name = f"{found.name}#{target.result}" if len(found.types) > 1 else found.name
    yield fenced(name + (f" : {kind}" if kind else "") + (f" = {value}" if value else ""))
    shaped = shaped_type(kind) if kind else None
    if value and kind == "index" and value.isdigit() and 1024 <= int(value[:20]) < 1 << 60:
        yield f"As bytes: {byte_size(int(value))}"
    elif shaped and not shaped.dynamic_count:
        try:
            yield byte_size(byte_length([size or 0 for size in shaped.shape], shaped.element))
        except MalformedError:
            return


@server.about_document(types.TEXT_DOCUMENT_HOVER)
def hover(document: OpenDocument, params: types.HoverParams) -> types.Hover | None:
    offset = document.offset(params.position)
    op = document.op_at(offset)
    if op is None:
        return None
    target = result_at(op, offset) or target_at(document, offset)
    site = program_at(op).site_of(op) if op.name in SITES else None
    is_value = target and isinstance(target.definition, Definition)
    if site and not is_value:
        paragraphs = list(_site(document, program_at(op), site))
    elif target:
        paragraphs = list(_named(document, target))
    elif op is enclosing_function(op) and op.regions and offset <= op.name_span[1]:
        paragraphs = list(_function(document, op))
    else:
        compiled = document.compiled
        paragraphs = [
            text
            for each in compiled_sites(document).get(op.start, ())
            if compiled
            for text in _site(document, compiled.program, each)
        ]
    for result in results_at(document, op) if not is_value or site else ():
        if result.code == OUTPUTS:
            paragraphs += [
                f"Output {plain(phrases.output_summary(each))} ({result.message})" for each in result.entry["outputs"]
            ]
        if commands := result.entry.get("commands") or result.entry.get("backends", {}).get("iree", {}).get("commands"):
            paragraphs += [
                "To reproduce IREE's time:",
                fenced("\n".join(commands).encode().decode("latin-1")).replace("mlir", "sh", 1),
            ]
    text = "\n\n".join(filter(None, paragraphs))
    return (
        types.Hover(
            types.MarkupContent(types.MarkupKind.Markdown, text), document.range(*target.span) if target else None
        )
        if text
        else None
    )
