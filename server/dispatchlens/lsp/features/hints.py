"""Inlay hints: what each site costs, and how large each allocation is."""

import itertools
from collections.abc import Collection, Iterable, Sequence

from lsprotocol import types

from dispatchlens.lsp.measurements import Message
from dispatchlens.lsp.server import LensServer
from dispatchlens.lsp.snapshots import Snapshot, program_at
from dispatchlens.lsp.urgency import NeedsWholeCall
from dispatchlens.workspace.settings import Hint
from dispatchlens_analyses.effects.costs import Cost
from dispatchlens_analyses.effects.memory import memory_of
from dispatchlens_analyses.effects.totals import SiteCost, site_cost
from dispatchlens_analyses.host.commands import Allocated
from dispatchlens_analyses.host.dry_runs import Inputs, dry_run
from dispatchlens_analyses.model.functions import enclosing_function
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.model.sites import SITES, Site
from dispatchlens_analyses.statistics.exports import cost_at_any_site
from dispatchlens_analyses.statistics.labels import label_of
from dispatchlens_analyses.symbolic.nodes import total
from dispatchlens_analyses.symbolic.printing import expression_text
from dispatchlens_analyses.units import byte_size, counted, duration, flop_count
from dispatchlens_grammar.interruption import checkpoint
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.backends.registry import BASELINE

_ALLOCATIONS = ("stream.resource.alloc", "stream.resource.alloca", "hal.allocator.allocate", "hal.device.queue.alloca")
_TO_COME = "…"
_HINTED_OPS = frozenset((*SITES, *_ALLOCATIONS))


def register(server: LensServer) -> None:
    server.on_screen_query(types.TEXT_DOCUMENT_INLAY_HINT, _inlay_hints)


def _inlay_hints(snapshot: Snapshot, params: types.InlayHintParams) -> list[types.InlayHint]:
    """Returns the hints of the ops that start in a range. Its first line counts whole."""
    first_line = snapshot.lines.line_of(snapshot.offset(params.range.start))
    start = snapshot.lines.start_of(first_line)
    end = snapshot.offset(params.range.end)
    compiled_sites = snapshot.compiled_sites()
    shapes_by_program: dict[Program, Inputs] = {}
    hints = []
    for op in snapshot.ops_in(start, end):
        checkpoint()
        is_measured = op.name_span.start in snapshot.results.by_offset
        if op.start < start or not (op.name in _HINTED_OPS or op.start in compiled_sites or is_measured):
            continue
        program = snapshot.compiled_program(op.anchor.chunk) or program_at(op)
        if snapshot.skips_call_around(op):
            hint = _hint_without_dry_run(snapshot, program, op, is_measured)
        else:
            if program not in shapes_by_program:
                shapes_by_program[program] = snapshot.environment.input_shapes(program)
            sites = compiled_sites.get(op.start) or list(filter(None, [program.site_of(op)]))
            hint = _hint(snapshot, op, program, sites, shapes_by_program[program])
        if hint:
            hints.append(hint)
    return hints


def _hint(
    snapshot: Snapshot, op: Op, program: Program, sites: Sequence[Site], shapes: Inputs
) -> types.InlayHint | None:
    """Returns an op's hint, or None if it would be empty. An op of an input program may have many sites."""
    wanted = snapshot.environment.settings.hints
    messages = snapshot.messages_at(op)
    timings = [message for message in messages if message.time and "time" in wanted]
    # Of the sites that one op has become, the last has the op's result.
    remarks = {message.code: message for message in messages if message.hint}.values()
    costs = [site_cost(program, site, shapes) for site in sites]

    parts = [*(remark.hint or "" for remark in remarks), *_times(timings)]
    if op.name in _ALLOCATIONS and "sizes" in wanted:
        parts.append(_allocation_size(program, op, shapes))
    elif len(costs) > 1:
        parts += _total_label(costs, wanted)
    elif costs:
        parts.append(_cost_label(costs[0], wanted))
    if costs and "layer" in wanted:
        parts.append(label_of(program, sites[0], costs[0].dry_run).name or "")
    label = _joined(" · ", parts)
    if not label:
        return None

    tooltip_lines = [message.text for message in (*remarks, *timings)]
    tooltip_lines += (f"Not known: {cost.cost.why_unknown}" for cost in costs if cost.cost.why_unknown)
    return _hint_at(snapshot, op, label, "\n".join(tooltip_lines) or None)


def _hint_at(snapshot: Snapshot, op: Op, label: str, tooltip: str | None = None) -> types.InlayHint:
    # Lines of IR are long, so the hint stands after the op's name, where it is on the screen.
    return types.InlayHint(snapshot.position(op.name_span.end), label, tooltip=tooltip, padding_left=True)


def _hint_without_dry_run(snapshot: Snapshot, program: Program, op: Op, is_measured: bool) -> types.InlayHint | None:
    """Returns the cost that a site's kernel has wherever it runs. The end of the check brings the full hint."""
    site = program.site_of(op)
    cost = cost_at_any_site(program.export_at(site)) if site else None
    is_lacking = is_measured or (site is not None and cost is None)
    if not snapshot.is_being_checked or (is_lacking and not snapshot.client.inlay_hint_refresh):
        raise NeedsWholeCall  # The editor would not ask again.
    if site is None:
        return None
    wanted = snapshot.environment.settings.hints
    if cost is None:
        parts = []
    elif cost.why_unknown:
        parts = ["cost ?" if "flops" in wanted or "bytes" in wanted else ""]
    else:
        parts = [_work_figure(cost, name) for name in wanted]
    holders = itertools.takewhile(lambda holder: holder is not site.function, op.ancestors())
    may_repeat = any(not holder.name.startswith("stream.") for holder in holders)
    label = _joined(" · ", [*parts, _TO_COME if wanted and (is_lacking or may_repeat) else ""])
    return _hint_at(snapshot, op, label) if label else None


def _times(timings: Sequence[Message]) -> list[str]:
    """Returns the time of one execution of a site, or the total of several sites, and IREE's beside it."""
    times = [timing.time for timing in timings if timing.time and timing.time.execution_ns]
    if not times:
        return []
    counts = [time.calls or 1 for time in times] if len(times) > 1 else [1]
    ours = duration(sum((time.execution_ns or 0) * count for time, count in zip(times, counts)))
    if not all(time.baseline_ns for time in times):
        return [ours]
    theirs = duration(sum((time.baseline_ns or 0) * count for time, count in zip(times, counts)))
    return [f"{ours} ({BASELINE.label} {theirs})"]


def _total_label(costs: Sequence[SiteCost], wanted: Collection[Hint]) -> list[str]:
    """Returns the count and the cost of the sites that one op of an input program has become."""
    figures = {
        "flops": flop_count(total(site.cost.flops * site.calls for site in costs)),
        "bytes": byte_size(total(site.cost.bytes * site.calls for site in costs)),
    }
    return [counted(len(costs), "dispatch"), *(figures[name] for name in wanted if name in figures)]


def _joined(separator: str, parts: Iterable[str]) -> str:
    """Joins the parts that are not empty."""
    return separator.join(part for part in parts if part)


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
    if name == "live" and site.dispatch:
        return f"{byte_size(memory_of(site.dry_run).live_bytes_at(site.dispatch))} live"
    text = _work_figure(site.cost, name)
    return f"{text} first" if name == "flops" and site.varies else text


def _work_figure(cost: Cost, name: Hint) -> str:
    match name:
        case "flops":
            return flop_count(cost.flops)
        case "bytes":
            return byte_size(cost.bytes)
        case "intensity":
            return "? FLOP/B" if cost.intensity is None else f"{cost.intensity:.3g} FLOP/B"
        case "root" if cost.root:
            return cost.root.name.rpartition(".")[2]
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
