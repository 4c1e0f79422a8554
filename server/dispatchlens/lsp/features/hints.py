"""Inlay hints: what each site costs, and how large each allocation is."""

from collections.abc import Collection, Iterable, Sequence

from lsprotocol import types

from dispatchlens.lsp.documents import OpenDocument, program_at
from dispatchlens.lsp.fingerprints import measurements_at
from dispatchlens.lsp.measurements import Message
from dispatchlens.lsp.server import LensServer
from dispatchlens.workspace.settings import Hint
from dispatchlens_analyses.host.commands import Allocated
from dispatchlens_analyses.host.dry_runs import Inputs, dry_run
from dispatchlens_analyses.model.functions import enclosing_function
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.model.sites import SITES, Site
from dispatchlens_analyses.statistics.memory import memory_of
from dispatchlens_analyses.statistics.totals import SiteCost, site_cost
from dispatchlens_analyses.symbolic.printing import expression_text
from dispatchlens_analyses.units import byte_size, duration, flop_count
from dispatchlens_grammar.tree import Op

_ALLOCATIONS = ("stream.resource.alloc", "stream.resource.alloca", "hal.allocator.allocate", "hal.device.queue.alloca")
_HINTED_OPS = frozenset((*SITES, *_ALLOCATIONS))


def register(server: LensServer) -> None:
    server.on_document(types.TEXT_DOCUMENT_INLAY_HINT, _inlay_hints)


def _inlay_hints(server: LensServer, document: OpenDocument, params: types.InlayHintParams) -> list[types.InlayHint]:
    """Returns the hints of the ops that start in a range. Its first line counts whole."""
    first_line = document.lines.line_of(document.offset(params.range.start))
    start = document.lines.start_of(first_line)
    end = document.offset(params.range.end)
    compiled_sites = document.compiled_sites()
    shapes_by_program: dict[Program, Inputs] = {}
    hints = []
    for op in document.ops_in(start, end):
        has_hint = op.name in _HINTED_OPS or op.start in compiled_sites
        if not has_hint or op.start < start:
            continue
        program = document.compiled.program if document.compiled else program_at(op)
        if program not in shapes_by_program:
            shapes_by_program[program] = document.input_shapes(program)
        sites = compiled_sites.get(op.start) or _sites_at(program, op)
        if hint := _hint(document, op, program, sites, shapes_by_program[program]):
            hints.append(hint)
    return hints


def _sites_at(program: Program, op: Op) -> list[Site]:
    site = program.site_of(op)
    return [site] if site else []


def _hint(
    document: OpenDocument, op: Op, program: Program, sites: Sequence[Site], shapes: Inputs
) -> types.InlayHint | None:
    """Returns an op's hint, if the settings leave it anything to say. An op of an input program may have many sites."""
    wanted = document.settings.hints
    costs = [site_cost(program, site, shapes) for site in sites]
    timings = _timings_at(document, op) if "time" in wanted else []

    parts = [duration(timing.time.median_ns) for timing in timings if timing.time and timing.time.median_ns]
    if op.name in _ALLOCATIONS and "sizes" in wanted:
        parts.append(_allocation_size(program, op, shapes))
    else:
        parts.append(_joined(" + ", (_cost_label(cost, wanted) for cost in costs)))
    label = _joined(" · ", parts)
    if not label:
        return None

    tooltip_lines = [timing.text for timing in timings]
    tooltip_lines += (f"Not known: {cost.cost.why_unknown}" for cost in costs if cost.cost.why_unknown)
    # Lines of IR are long, so the hint stands after the op's name, where it is on the screen.
    _, name_end = op.name_span
    tooltip = "\n".join(tooltip_lines) or None
    return types.InlayHint(document.position(name_end), label, tooltip=tooltip, padding_left=True)


def _joined(separator: str, parts: Iterable[str]) -> str:
    """Joins the parts that are not empty."""
    return separator.join(part for part in parts if part)


def _timings_at(document: OpenDocument, op: Op) -> list[Message]:
    return [measurement.message for measurement in measurements_at(document, op) if measurement.message.time]


def _cost_label(site: SiteCost, wanted: Collection[Hint]) -> str:
    """Returns the wanted figures of a site, in the order of the setting, and how often the site runs."""
    is_wholly_unknown = site.cost.why_unknown and site.cost.flops is site.cost.bytes
    if is_wholly_unknown:
        return "cost ?" if "flops" in wanted or "bytes" in wanted else ""
    label = _joined(" · ", (_figure(site, name) for name in wanted))
    if label and site.calls != 1:
        return f"{label} · ×{expression_text(site.calls)}"
    return label


def _figure(site: SiteCost, name: Hint) -> str:
    """Returns the text for one word of the `hints` setting. It is empty where the word says nothing about this site."""
    cost = site.cost
    match name:
        case "flops":
            return f"{flop_count(cost.flops)} first" if site.varies else flop_count(cost.flops)
        case "bytes":
            return byte_size(cost.bytes)
        case "intensity":
            return "? FLOP/B" if cost.intensity is None else f"{cost.intensity:.3g} FLOP/B"
        case "root" if cost.root:
            return cost.root.name.rpartition(".")[2]
        case "live" if site.dispatch:
            memory = memory_of(site.dry_run)
            step = memory.steps[site.dispatch]
            return f"{byte_size(memory.live[step])} live"
    return ""


def _allocation_size(program: Program, op: Op, shapes: Inputs) -> str:
    """Returns the size of the first allocation that an op makes in a call, or nothing if no call reaches it."""
    function = enclosing_function(op)
    if function is None:
        return ""
    root = program.roots_reaching(function)[0]
    for event in dry_run(program, root, shapes).events:
        if isinstance(event, Allocated) and event.allocation.op is op:
            return byte_size(event.allocation.size)
    return ""
