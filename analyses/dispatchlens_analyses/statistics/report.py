"""All statistics of a program as plain data. A figure that is not a number is None, with its expression beside it."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from dispatchlens_analyses.host.commands import Allocated, Readback, Submission, Wait
from dispatchlens_analyses.host.dry_runs import DryRun, Inputs, dry_run, value_after_loading
from dispatchlens_analyses.host.values import Array, Range
from dispatchlens_analyses.model.executables import Export, exports_of
from dispatchlens_analyses.model.program import Program, Site, enclosing_function, function_kind, function_name
from dispatchlens_analyses.statistics.aggregate import aggregate_json, breadcrumb, global_kind, whole_program
from dispatchlens_analyses.statistics.costs import root_op
from dispatchlens_analyses.statistics.dependencies import graph_of, waves
from dispatchlens_analyses.statistics.memory import memory_of
from dispatchlens_analyses.statistics.totals import call_totals, site_cost, totals_of
from dispatchlens_analyses.symbolic.nodes import Index, Node, is_unknown, total, unknown
from dispatchlens_analyses.symbolic.sizes import expression_text, number_or_none
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.attributes import as_dictionary, as_int
from dispatchlens_grammar.values.patterns import MalformedError
from dispatchlens_grammar.values.types import is_scalar

Json = dict[str, Any]


def figures(**values: Index) -> Json:
    """Adds `expressions` for symbolic values, and `unknown` with the reason for those that are not even that."""
    entry: Json = {key: number_or_none(value) for key, value in values.items()}
    for key, value in values.items():
        if isinstance(value, Node):
            group, text = ("unknown", value.detail) if is_unknown(value) else ("expressions", expression_text(value))
            entry.setdefault(group, {})[key] = text
    return entry


def statistics(program: Program, inputs: Inputs | None = None) -> Json:
    whole = whole_program(program)
    dry_runs = [dry_run(program, function, inputs) for function in program.functions if function.regions]
    roots = [each for each in dry_runs if program.roots_reaching(each.function)[0] is each.function]
    sites = [_site(program, site, inputs) for site in program.sites]
    return {
        "schema": 1,
        "phase": program.phase,
        "stream-aggregate": aggregate_json(whole),
        "transient_size_is_minimum": whole.is_transient_minimum,
        "collectives": whole.ops["collective"],
        "functions": [_function(each) for each in dry_runs],
        "dispatches": sites,
        "globals": [
            _global(program, variable, kind) for variable in program.globals if (kind := global_kind(variable))
        ],
        "synchronization": _synchronization(roots),
        "submissions": [
            _submission(root, each) for root in roots for each in _distinct(root.submissions) if _is_stream(each)
        ],
        "exports": _exports(program, sites),
    }


def _distinct(submissions: Sequence[Submission]) -> list[Submission]:
    return list({submission.op: submission for submission in reversed(submissions)}.values())[::-1]


def _is_stream(submission: Submission) -> bool:
    return not any(word in submission.op.name for word in (".read", ".parameter.", "resource.store"))


def _function(found: DryRun) -> Json:
    memory, totals = memory_of(found), call_totals(found)
    results = [value.range.length for value in found.results if isinstance(value, Array)]
    fullest = memory.fullest
    return {
        "name": function_name(found.function),
        "kind": function_kind(found.function),
        "line": found.function.line,
        "arguments": [str(parameter) for parameter in found.parameters],
        "symbols": found.symbols,
        **figures(
            **totals._asdict(),
            peak_transient_bytes=memory.peak_transient,
            peak_bytes=memory.peak,
            result_bytes=total(results),
        ),
        "fullest": fullest
        and {
            "line": fullest.op.line,
            **figures(live_bytes=memory.live[memory.steps[fullest]]),
            "tensors": [
                {
                    "producer": tensor.producer.line,
                    "type": tensor.type,
                    **figures(offset=tensor.range.offset, bytes=tensor.range.length),
                }
                for tensor in memory.live_at(fullest)
            ],
        },
        "not_evaluated": list(dict.fromkeys(gap.with_line() for gap in (*found.gaps, found.failure) if gap)),
    }


def _site(program: Program, site: Site, inputs: Inputs | None) -> Json:
    found, dispatch, cost, calls, varies = site_cost(program, site, inputs)
    memory = memory_of(found)
    live = memory.live[memory.steps[dispatch]] if dispatch else cost.flops
    return {
        "line": site.op.line,
        "function": function_name(site.function),
        "entry_point": function_name(found.function),
        "symbol": site.symbol,
        "export": dispatch.export.reference if dispatch and dispatch.export else None,
        **figures(
            flops=cost.flops, bytes_read=cost.bytes_read, bytes_written=cost.bytes_written, calls=calls, live_bytes=live
        ),
        "intensity": cost.intensity,
        "varies": varies,
        "at_load": function_kind(found.function) == "initializer",
        "root_op": cost.root and cost.root.name,
        "workload": dispatch and [number_or_none(size) for size in dispatch.workload],
        "reads": [access.type for access in cost.accesses if access.type and not access.is_write],
        "writes": [access.type for access in cost.accesses if access.type and access.is_write],
    }


def _global(program: Program, variable: Op, kind: str) -> Json:
    try:
        value = value_after_loading(program, variable)
    except MalformedError:
        value = None
    place = value.range if isinstance(value, Array) else value
    size = place.length if isinstance(place, Range) else unknown("nothing is stored to it at load")
    return {
        "name": variable.symbol,
        "line": variable.line,
        "kind": kind,
        "source": _source(program, variable, place),
        **figures(bytes=size),
    }


def _source(program: Program, variable: Op, place: object) -> str | None:
    if not isinstance(place, Range):
        return None
    parts, allocation = list(place.allocation.contents), place.placed.allocation
    for initializer in () if parts else program.initializers_of(variable):
        for command in dry_run(program, initializer).commands:
            if any(each.access != "ro" and each.range.placed.allocation is allocation for each in command.ranges):
                if command.kind != "copy":
                    return "computed at load"
                parts += command.ranges[0].range.allocation.contents
    if not parts:
        return "computed at load"
    return (
        "parameter"
        if any(part.parameter for part in parts)
        else "inline"
        if all(part.decode for part in parts)
        else "elided"
    )


def _synchronization(roots: Sequence[DryRun]) -> Json:
    awaits: dict[Op, Json] = {}
    readbacks: dict[Op, Json] = {}
    staging: dict[Op | None, Index] = {}
    for root in roots:
        last = max((place for place, event in enumerate(root.events) if isinstance(event, Submission)), default=-1)
        for place, event in enumerate(root.events):
            if isinstance(event, Allocated) and event.allocation.kind == "staging":
                staging[event.allocation.op] = event.allocation.size
            if isinstance(event, Wait | Readback):
                entry = {
                    "line": event.op.line,
                    "function": function_name(enclosing_function(event.op) or root.function),
                }
                if isinstance(event, Readback):
                    readbacks.setdefault(event.op, entry | figures(bytes=event.source.length))
                else:
                    lines = sorted({each.op.line for each in event.awaited})
                    awaits.setdefault(event.op, entry | {"waits_for": lines, "splits_work": place < last})
    return {
        "awaits": list(awaits.values()),
        "readbacks": list(readbacks.values()),
        **figures(staging_bytes=total(staging.values())),
    }


def _submission(root: DryRun, submission: Submission) -> Json:
    graph, stretches, view = graph_of(submission), waves(submission.commands), submission.op.view_or_none
    commands = list(graph.predecessors)
    resources = dict.fromkeys(bound.range.placed.allocation for command in commands for bound in command.ranges)
    waited = (event for event in root.events if isinstance(event, Wait) and submission in event.awaited)
    return {
        "line": submission.op.line,
        "path": breadcrumb(submission.op),
        "entry_point": function_name(root.function),
        "at_load": function_kind(root.function) == "initializer",
        "affinity": view and view.attribute("affinity"),
        "resources": dict(sorted(Counter(allocation.kind for allocation in resources).items())),
        "commands": dict(Counter(command.kind for command in commands)),
        **figures(resource_bytes=total(allocation.size for allocation in resources), flops=totals_of(commands).flops),
        "concurrent_share": sum(len(wave) for wave in stretches if len(wave) > 1) / len(commands) if commands else None,
        "concurrency": graph.concurrency,
        "critical_path": [command.op.line for command in graph.critical_path],
        "after": sorted({each.op.line for each in submission.awaited}),
        "awaited_by": sorted({event.op.line for event in waited}),
        "graph": [
            {"line": command.op.line, "kind": command.kind, "after": [each.op.line for each in earlier]}
            for command, earlier in graph.predecessors.items()
        ],
    }


def binding_alignments(export: Export) -> list[int | None]:
    """What the kernel says of each binding. If that cannot be read, there is no entry."""
    try:
        return _stated_alignments(export)
    except MalformedError:
        return []


def _stated_alignments(export: Export) -> list[int | None]:
    view = export.function and export.function.view_or_none
    if not view or not export.function:
        return []
    subspans = [each for op in export.function.find("hal.interface.binding.subspan") if (each := op.view_or_none)]
    if subspans:
        stated = {each.integer("binding"): each.attribute("alignment") for each in subspans}
        texts = [stated.get(ordinal) for ordinal in range(min(max(stated) + 1, 4096))]
    else:
        kinds = [kind or "" for _, kind in export.function.regions[0].blocks[0].arguments]
        attributes = [*(view.all("argument_attributes") or view.listed("arg_attrs")), *["{}"] * len(kinds)]
        texts = [
            as_dictionary(text).get("stream.alignment") for kind, text in zip(kinds, attributes) if not is_scalar(kind)
        ]
    return [as_int(text) if text else None for text in texts]


def _exports(program: Program, sites: Sequence[Json]) -> list[Json]:
    incoming: dict[Export, list[Json]] = {}
    for site, entry in zip(program.sites, sites):
        for export in program.exports_at(site):
            incoming.setdefault(export, []).append(entry)
    entries = []
    for export in (export for executable in program.executables for export in exports_of(executable)):
        callers, root, function = incoming.get(export, []), root_op(export), export.function
        scalars = (
            [kind for _, kind in function.regions[0].blocks[0].arguments if is_scalar(kind or "")] if function else []
        )
        loads = function.find("hal.interface.constant.load") if function else []
        workloads = {tuple(entry["workload"]) for entry in callers if entry["workload"]}
        entries.append(
            {
                "symbol": export.reference,
                "line": (export.op or export.executable).line,
                "operands": len(scalars) + len(loads) if function else None,
                "binding_alignments": binding_alignments(export) if function else None,
                "sites": [entry["line"] for entry in callers],
                "workloads": sorted(map(list, workloads), key=str),
                "root_op": next((entry["root_op"] for entry in callers), root and root.name),
            }
        )
    return entries
