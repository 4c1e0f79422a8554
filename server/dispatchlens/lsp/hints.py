"""Inlay hints: what each site costs, and how large each allocation is."""

from collections.abc import Iterator

from lsprotocol import types

from dispatchlens.lsp.documents import OpenDocument, program_at
from dispatchlens.lsp.results import results_at
from dispatchlens.lsp.server import server
from dispatchlens_analyses.host.commands import Allocated
from dispatchlens_analyses.host.dry_runs import Inputs, dry_run
from dispatchlens_analyses.model.program import SITES, Program, Site, enclosing_function
from dispatchlens_analyses.statistics.memory import memory_of
from dispatchlens_analyses.statistics.totals import site_cost
from dispatchlens_analyses.symbolic.sizes import expression_text
from dispatchlens_analyses.units import byte_size, duration, flop_count
from dispatchlens_grammar.tree import Op

_ALLOCATIONS = ("stream.resource.alloc", "stream.resource.alloca", "hal.allocator.allocate", "hal.device.queue.alloca")


def cost_label(program: Program, site: Site, shapes: Inputs, wanted: tuple[str, ...]) -> tuple[list[str], str | None]:
    """The parts of a hint, and why the cost is not known if it is not."""
    found, dispatch, cost, calls, varies = site_cost(program, site, shapes)
    if cost.why_unknown and cost.flops is cost.bytes:
        return ["cost ?"] if {"flops", "bytes"} & set(wanted) else [], cost.why_unknown
    parts = {
        "flops": flop_count(cost.flops) + (" first" if varies else ""),
        "bytes": byte_size(cost.bytes),
        "intensity": "? FLOP/B" if cost.intensity is None else f"{cost.intensity:.3g} FLOP/B",
        "root": cost.root and cost.root.name.rpartition(".")[2],
        "live": "live" in wanted
        and dispatch
        and f"{byte_size(memory_of(found).live[memory_of(found).steps[dispatch]])} live",
    }
    shown = [str(parts[name]) for name in wanted if parts.get(name)]
    return shown + ([f"×{expression_text(calls)}"] if shown and calls != 1 else []), cost.why_unknown


def _allocation_size(program: Program, op: Op, shapes: Inputs) -> str | None:
    function = enclosing_function(op)
    events = dry_run(program, program.roots_reaching(function)[0], shapes).events if function else []
    return next(
        (
            byte_size(each.allocation.size)
            for each in events
            if isinstance(each, Allocated) and each.allocation.op is op
        ),
        None,
    )


def compiled_sites(document: OpenDocument) -> dict[int, list[Site]]:
    """For an input program that has been compiled, the sites that came from the op at each offset."""
    source, sites = document.compiled, dict[int, list[Site]]()
    for site in source.program.sites if source else ():
        if source and (op := document.op_at(source.own_offset(site.op.start))):
            sites.setdefault(op.start, []).append(site)
    return sites


@server.about_document(types.TEXT_DOCUMENT_INLAY_HINT)
def inlay_hints(document: OpenDocument, params: types.InlayHintParams) -> list[types.InlayHint]:
    return list(_hints(document, document.offset(params.range.start), document.offset(params.range.end)))


def _hints(document: OpenDocument, start: int, end: int) -> Iterator[types.InlayHint]:
    wanted, lines, made = tuple(document.settings.hints), document.document.lines, compiled_sites(document)
    shapes: dict[Program, Inputs] = {}
    start = lines.start_of(lines.line_of(start))
    for op in document.ops_in(start, end):
        if op.start < start or not (op.name in SITES or op.name in _ALLOCATIONS or op.start in made):
            continue
        program = document.compiled.program if document.compiled else program_at(op)
        given = shapes[program] = shapes[program] if program in shapes else document.shapes(program)
        labels = [
            cost_label(program, site, given, wanted)
            for site in made.get(op.start) or filter(None, [program.site_of(op)])
        ]
        parts = [" + ".join(" · ".join(each) for each, _ in labels if each)]
        if op.name in _ALLOCATIONS and "sizes" in wanted:
            parts = [_allocation_size(program, op, given) or ""]
        timings = [each for each in results_at(document, op) if each.code == "timing" and "time" in wanted]
        times = [duration(each.entry["median_ns"]) for each in timings if each.entry["median_ns"]]
        details = [*(each.message for each in timings), *(f"Not known: {why}" for _, why in labels if why)]
        if label := " · ".join(filter(None, [*times, *parts])):
            # Lines of IR are long, so the hint stands after the op's name, where it is on the screen.
            position = document.position(op.name_span[1])
            yield types.InlayHint(position, label, tooltip="\n".join(details) or None, padding_left=True)
