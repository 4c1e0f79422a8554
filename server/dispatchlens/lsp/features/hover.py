"""Hovers: the detail behind a site's hint, a function's memory, a value's type, and an op's generic form.

Each `_describe_` function yields paragraphs of Markdown.
"""

import re
from collections.abc import Iterator

from lsprotocol import types

from dispatchlens.lsp.features.markdown import as_plain_text, bullet_list, code_block, escaped
from dispatchlens.lsp.features.targets import Target, described_at
from dispatchlens.lsp.measurements import GENERATED_CODE, RELATIVE_ERROR, VALUES
from dispatchlens.lsp.server import LensServer
from dispatchlens.lsp.snapshots import Snapshot, program_at
from dispatchlens.lsp.urgency import NeedsWholeCall
from dispatchlens.wording.overviews import memory_lines
from dispatchlens.wording.phrases import dotted
from dispatchlens_analyses.effects.costs import Cost
from dispatchlens_analyses.effects.memory import CallMemory, memory_of
from dispatchlens_analyses.effects.totals import SiteCost, call_totals, site_cost
from dispatchlens_analyses.host.commands import Dispatch
from dispatchlens_analyses.host.dry_runs import DryRun, dry_run
from dispatchlens_analyses.host.values import byte_length
from dispatchlens_analyses.model.functions import enclosing_function, function_kind
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.model.sites import SITES, Site
from dispatchlens_analyses.statistics.exports import cost_at_any_site
from dispatchlens_analyses.statistics.labels import label_of
from dispatchlens_analyses.statistics.memory_needs import memory_needs
from dispatchlens_analyses.symbolic.printing import expression_text
from dispatchlens_analyses.units import byte_size, counted, flop_count
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.generic_form import generic_form
from dispatchlens_grammar.names import Definition
from dispatchlens_grammar.scanning.tables import ALIAS, OP
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.marks import REGION_MARK
from dispatchlens_grammar.values.types import shaped_type

_LONG_CONSTANT_MARK = re.compile(r'"\x02[^"]*"')  # Stands for a long constant in an op's own text.
_STILL_TO_COME = "The figures of the whole call are still being worked out."
_GAP_LIMIT = 3
_LINES_IN_BLOCK = 10  # A longer block of code would be cut off.
_LIKELY_BYTE_COUNTS = range(1 << 10, 1 << 60)
_DIGIT_LIMIT = 20  # More than any of those has. Python refuses to convert thousands of digits.


def register(server: LensServer) -> None:
    server.on_screen_query(types.TEXT_DOCUMENT_HOVER, _hover)


def _hover(snapshot: Snapshot, params: types.HoverParams) -> types.Hover | None:
    offset = snapshot.offset(params.position)
    op = snapshot.op_at(offset)
    if op is None:
        return None
    target = described_at(snapshot, op, offset)
    text = "\n\n".join(_describe_place(snapshot, op, offset, target))
    if not text:
        return None
    if snapshot.client.markdown_hovers:
        content = types.MarkupContent(types.MarkupKind.Markdown, text)
    else:
        content = types.MarkupContent(types.MarkupKind.PlainText, as_plain_text(text))
    return types.Hover(content, snapshot.range(*target.span) if target else None)


def _describe_place(snapshot: Snapshot, op: Op, offset: int, target: Target | None) -> Iterator[str]:
    """Describes what the cursor is on. `op` is the innermost op there, and `target` the name, if it is on one."""
    site = program_at(op).site_of(op) if op.name in SITES else None
    skips_compiled = snapshot.urgency is not None and snapshot.urgency.skips_compiled
    if target and isinstance(target.definition, Definition):
        yield from _describe_value(target.definition, target.result)
        if site is None and not (target.definition.op is op and target.definition.is_result):
            return
    elif site:
        yield from _describe_site(snapshot, program_at(op), site)
    elif target and isinstance(target.definition, Op):
        yield from _describe_declaration(snapshot, target.definition)
    elif _is_host_function(op) and offset <= op.name_span.end:
        yield from _describe_function(snapshot, op)
    elif skips_compiled:
        yield from [_STILL_TO_COME] if op.parent and _is_host_function(op.parent) else []
    elif snapshot.compiled:
        for compiled_site in snapshot.compiled_sites().get(op.start, ()):
            yield from _describe_site(snapshot, snapshot.compiled.program, compiled_site)
    if op.name_span.start in snapshot.results.by_offset and not (skips_compiled or snapshot.skips_call_around(op)):
        yield from _describe_measurements(snapshot, op)
    if op.kind == OP and op.name_span.start <= offset <= op.name_span.end and (generic := generic_form(op)):
        yield "Generic form:"
        yield _mlir_block(generic)


def _is_host_function(op: Op) -> bool:
    """Returns whether an op is a function of the host code, and has a body."""
    return op is enclosing_function(op) and bool(op.regions)


def _describe_site(snapshot: Snapshot, program: Program, site: Site) -> Iterator[str]:
    if snapshot.skips_call_around(site.op):
        yield from _describe_kernel_alone(snapshot, program, site)
        return
    figures = site_cost(program, site, snapshot.environment.input_shapes(program))
    cost = figures.cost
    yield _title(site, cost)

    label = label_of(program, site, figures.dry_run)
    names = {"layer": label.layer, "weight": label.weight, "node": label.node}
    yield dotted(label.kind, *(f"{role} {escaped(name)}" for role, name in names.items() if name))

    yield from _describe_work(cost)
    if figures.dispatch:
        yield from _describe_bindings(figures.dispatch, cost)
        yield from _describe_execution(figures, figures.dispatch)
        yield from _describe_size_symbols(figures.dry_run)


def _describe_kernel_alone(snapshot: Snapshot, program: Program, site: Site) -> Iterator[str]:
    cost = cost_at_any_site(program.export_at(site))
    if cost is None and not (snapshot.urgency and snapshot.urgency.is_edited):
        raise NeedsWholeCall  # Nobody is typing, and there would be nothing to show.
    yield _title(site, cost)
    if cost:
        yield from _describe_work(cost)
    yield _STILL_TO_COME


def _title(site: Site, cost: Cost | None) -> str:
    title = f"**{escaped(site.symbol.rpartition('::')[2])}**"
    return f"{title} · {escaped(cost.root.name)}" if cost and cost.root else title


def _describe_work(cost: Cost) -> Iterator[str]:
    work = f"{flop_count(cost.flops)} · reads {byte_size(cost.bytes_read)} · writes {byte_size(cost.bytes_written)}"
    yield work if cost.intensity is None else f"{work} · {cost.intensity:.3g} FLOP/B"
    if cost.why_unknown:
        yield f"Not known: {escaped(cost.why_unknown)}"


def _describe_bindings(dispatch: Dispatch, cost: Cost) -> Iterator[str]:
    rows = []
    for number, binding in enumerate(dispatch.bindings):
        uses = []
        for access in cost.accesses:
            if access.binding == number and access.type:
                verb = "writes" if access.is_write else "reads"
                uses.append(f"{verb} {access.type}")
        use = ", ".join(uses) or binding.access
        memory_kind = binding.range.placed.allocation.kind
        rows.append(f"binding {number}: {use}, in {byte_size(binding.range.length)} of {memory_kind} memory")
    if rows:
        yield bullet_list(rows)


def _describe_execution(figures: SiteCost, dispatch: Dispatch) -> Iterator[str]:
    memory = memory_of(figures.dry_run)
    live_bytes = memory.live[memory.steps[dispatch]]
    facts = [_how_often_it_runs(figures), f"{byte_size(live_bytes)} of transients live"]
    if dispatch.workload:
        facts.append("workload " + " × ".join(map(expression_text, dispatch.workload)))
    if dispatch.constants:
        facts.append("operands " + ", ".join(expression_text(constant.value) for constant in dispatch.constants))
    yield " · ".join(facts)


def _how_often_it_runs(figures: SiteCost) -> str:
    caller = figures.dry_run.function
    times = "once" if figures.calls == 1 else counted(figures.calls, "time")
    if function_kind(caller) == "initializer":
        sentence = f"Runs {times} at load"
    else:
        caller_name = f"@{caller.symbol or ''}"
        sentence = f"Runs {times} in a call of {escaped(caller_name)}"
    return f"{sentence}, at differing cost; this is the first" if figures.varies else sentence


def _describe_size_symbols(call: DryRun) -> Iterator[str]:
    if call.symbols:
        yield "; ".join(f"{name} is {meaning}" for name, meaning in call.symbols.items())


def _describe_function(snapshot: Snapshot, function: Op) -> Iterator[str]:
    if snapshot.skips_call_around(function):
        yield _STILL_TO_COME
        return
    program = program_at(function)
    call = dry_run(program, function, snapshot.environment.input_shapes(program))

    name = f"@{function.symbol}" if function.symbol else "Initializer"
    parameters = ", ".join(map(str, call.parameters))
    yield f"**{escaped(name)}**({escaped(parameters)})"

    totals = call_totals(call)
    yield (
        f"{counted(totals.dispatches, 'dispatch')} · {flop_count(totals.flops)} · "
        f"reads {byte_size(totals.bytes_read)} · writes {byte_size(totals.bytes_written)}"
    )
    if function_kind(function) == "public":
        yield ": ".join(line.strip() for line in memory_lines(memory_needs(program, call)))
    yield from _describe_peak_memory(memory_of(call))
    yield from _describe_size_symbols(call)

    gaps = [*call.gaps, call.failure] if call.failure else call.gaps
    for gap in gaps[:_GAP_LIMIT]:
        yield f"Not evaluated: {escaped(gap.with_line())}"


def _describe_peak_memory(memory: CallMemory) -> Iterator[str]:
    yield f"Peak memory: {byte_size(memory.peak_transient)} transient, {byte_size(memory.peak)} with results"
    fullest = memory.fullest
    if fullest is None:
        return
    rows = [
        f"{byte_size(tensor.range.length)}: {tensor.type or 'bytes'}, from line {tensor.producer.op.line}"
        for tensor in memory.live_at(fullest)
    ]
    if rows:
        live_bytes = memory.live[memory.steps[fullest]]
        yield f"Most is needed at line {fullest.op.line}, {byte_size(live_bytes)}:"
        yield bullet_list(rows)


def _describe_declaration(snapshot: Snapshot, op: Op) -> Iterator[str]:
    """Describes an alias by its expansion, and a symbol by its op's text up to the first region."""
    if op.kind == ALIAS:
        yield _mlir_block(f"{op.name} = {op.anchor.chunk.expand(op.name)}")
    else:
        head, _, _ = op.own_text().partition(REGION_MARK)
        yield _mlir_block(op.name + head)
    if _is_host_function(op):
        yield from _describe_function(snapshot, op)


def _describe_value(definition: Definition, result: int) -> Iterator[str]:
    """Describes one result of a definition by its type, its value if it is a constant, and its size in bytes."""
    value_type = definition.types[result] if result < len(definition.types) else None
    constant = _constant_text(definition)

    declaration = definition.name
    if len(definition.types) > 1:
        declaration += f"#{result}"
    if value_type:
        declaration += f" : {value_type}"
    if constant:
        declaration += f" = {constant}"
    yield _mlir_block(declaration)

    if value_type == "index" and constant and _may_be_byte_count(constant):
        yield f"As bytes: {byte_size(int(constant))}"
    elif value_type and (size := _static_byte_length(value_type)):
        yield size


def _constant_text(definition: Definition) -> str | None:
    """Returns the value that a definition has, if it is the result of a constant op."""
    if not definition.is_result or not definition.op.name.endswith("constant"):
        return None
    view = definition.op.view_or_none
    return view.optional("value") if view else None


def _may_be_byte_count(constant: str) -> bool:
    return constant.isdigit() and len(constant) <= _DIGIT_LIMIT and int(constant) in _LIKELY_BYTE_COUNTS


def _static_byte_length(type_text: str) -> str | None:
    """Returns the size of a shaped type with its unit, or None if the type does not decide it."""
    shaped = shaped_type(type_text)
    if shaped is None or shaped.dynamic_count:
        return None
    dimensions = [size or 0 for size in shaped.shape]
    try:
        return byte_size(byte_length(dimensions, shaped.element))
    except MalformedError:
        return None


def _describe_measurements(snapshot: Snapshot, op: Op) -> Iterator[str]:
    """Describes what runs have left on an op beyond their diagnostics."""
    for message in snapshot.messages_at(op):
        if message.code in (RELATIVE_ERROR, VALUES):
            yield escaped(message.text)
        if message.code == GENERATED_CODE:
            yield "IREE generates:"
            yield bullet_list(message.text.splitlines())
        for start in range(0, len(message.listing), _LINES_IN_BLOCK):
            yield code_block("\n".join(message.listing[start : start + _LINES_IN_BLOCK]), "text")
        for summary in message.output_summaries:
            yield f"Output {escaped(summary)} ({message.text})"
        if message.shell_commands:
            yield "To reproduce IREE's time:"
            yield code_block("\n".join(message.shell_commands), "sh")


def _mlir_block(op_text: str) -> str:
    """Returns a code block of text from the grammar, which has one character for each byte of UTF-8."""
    without_constants = _LONG_CONSTANT_MARK.sub('"..."', op_text)
    decoded = without_constants.encode("latin-1", "replace").decode("utf-8", "replace")
    return code_block(decoded, "mlir")
