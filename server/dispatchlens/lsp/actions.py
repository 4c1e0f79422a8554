"""Code lenses and code actions. Whatever a lens offers is also an action on its line."""

from collections.abc import Iterator

from lsprotocol import types

from dispatchlens.lsp import results
from dispatchlens.lsp.diagnostics import as_diagnostic
from dispatchlens.lsp.documents import OpenDocument, program_at
from dispatchlens.lsp.server import server
from dispatchlens.workspace.sources import PHASES, Source
from dispatchlens_analyses.host.dry_runs import dry_run
from dispatchlens_analyses.model.executables import EXECUTABLES, exports_of
from dispatchlens_analyses.model.program import Program, enclosing_function, function_kind, program_of, sites_in
from dispatchlens_analyses.statistics.memory import memory_of
from dispatchlens_analyses.statistics.totals import call_totals, site_cost, totals_of
from dispatchlens_analyses.symbolic.nodes import Node, total
from dispatchlens_analyses.units import byte_size, counted, flop_count
from dispatchlens_grammar.tree import Op

_SUBMISSIONS = ("stream.cmd.execute", "stream.async.execute", "flow.ex.stream.fragment")
_EAGER_SITES = 400  # With more, a lens gets its totals only when it comes on screen.
_SITE_LENSES = 2000


def command(
    document: OpenDocument, title: str, name: str, span: types.Range | None = None, **arguments: object
) -> types.Command:
    ends = (
        {end: {"line": at.line, "character": at.character} for end, at in (("start", span.start), ("end", span.end))}
        if span
        else None
    )
    return types.Command(
        title=title,
        command=f"dispatchlens.{name}",
        arguments=[{"uri": document.uri, **({"range": ends} if ends else {}), **arguments}],
    )


def _totals(document: OpenDocument, op: Op) -> str:
    program = program_at(op)
    shapes = document.shapes(program)
    if op.name == "builtin.module":
        constants = counted(len(program.globals), "global")
        return (
            f"{program.phase}: {counted(len(program.sites), 'dispatch site')} · "
            f"{counted(len(program.executables), 'executable')} · {constants}"
        )
    if op.name in EXECUTABLES:
        names = tuple(export.name for export in exports_of(op))
        sites = [site for site in program.sites if site.symbol.rstrip('"').endswith(names) or '"' in site.symbol]
        costs = [
            site_cost(program, site, shapes)
            for site in sites
            if any(export.executable is op for export in program.exports_at(site))
        ]
        work = (
            f" · {flop_count(total(each.cost.flops * each.calls for each in costs))} · "
            f"{byte_size(total(each.cost.bytes * each.calls for each in costs))}"
        )
        return f"{counted(len(names), 'export')} · {counted(len(costs), 'site')}{work * bool(costs)}"
    function = enclosing_function(op) or op
    found = dry_run(program, function if op is function else program.roots_reaching(function)[0], shapes)
    submission = next((each for each in found.submissions if each.op is op), None)
    inside = (each for each in found.commands if op in each.op.ancestors())
    totals = call_totals(found) if op is function else totals_of(submission.commands if submission else inside)
    text = (
        f"{counted(totals.dispatches, 'dispatch')} · {flop_count(totals.flops)} · "
        f"{byte_size(totals.bytes_read + totals.bytes_written)}"
    )
    if op is not function:
        return text
    when = " at load" if function_kind(op) == "initializer" else ""
    return f"{text} · peak {byte_size(memory_of(found).peak_transient)}{when}"


def _has_dispatches(program: Program, function: Op) -> bool:
    return any(sites_in(each) for each in program.reachable(function))


def _runs(document: OpenDocument, op: Op) -> list[types.Command]:
    """What the lens of an op offers, after its totals."""
    program, span = program_at(op), document.range(op.start, op.end)
    if program.site_of(op):
        return [
            command(document, "Run dispatch", "profile", span),
            command(document, "Generate benchmark", "generateBenchmark", span),
        ]
    if op.name in EXECUTABLES or op.name in _SUBMISSIONS:
        runs = [command(document, "Run its dispatches", "profile", span)]
        return runs + ([command(document, "Generate benchmarks", "generateBenchmark", span)] if program.sites else [])
    if op in program.entry_points and (_has_dispatches(program, op) or not program.executables):
        here = document.range(op.start, op.start)
        return [command(document, "Run function", "profile", here, function=op.symbol, all=True)]
    return (
        [command(document, "Open report", "report", document.range(op.start, op.start))]
        if op.name == "builtin.module"
        else []
    )


def _holders(program: Program) -> Iterator[Op]:
    """The ops that have totals."""
    if not program.sites and not program.executables:
        return
    yield from filter(None, [program.chunk.module])
    yield from program.executables
    for function in (each for each in program.functions if each.regions and _has_dispatches(program, each)):
        yield function
        yield from dict.fromkeys(
            each for op in sites_in(function) for each in op.ancestors() if each.name in _SUBMISSIONS
        )


def _totals_command(document: OpenDocument, op: Op, title: str | None = None) -> types.Command:
    return command(document, title or _totals(document, op), "statistics", document.range(op.start, op.start))


@server.about_document(types.TEXT_DOCUMENT_CODE_LENS, types.CodeLensOptions(resolve_provider=True))
def code_lenses(document: OpenDocument, params: types.CodeLensParams) -> list[types.CodeLens]:
    programs = list(map(program_of, document.document.chunks))
    count, lenses = sum(len(program.sites) for program in programs), []
    for program in programs:
        for op in _holders(program):
            totals = _totals_command(document, op) if count <= _EAGER_SITES else None
            lenses.append(
                types.CodeLens(document.head_range(op), totals, {"uri": document.uri, "version": document.version})
            )
            lenses += (types.CodeLens(document.head_range(op), each) for each in _runs(document, op))
        others = [site.op for site in program.sites if count <= _SITE_LENSES]
        others += (
            program.entry_points
            if Source("", document.document, document.document.chunks.index(program.chunk)).is_input_program
            else []
        )
        lenses += (types.CodeLens(document.head_range(op), each) for op in others for each in _runs(document, op))
    return lenses


@server.feature(types.CODE_LENS_RESOLVE)
def resolve_lens(lens: types.CodeLens) -> types.CodeLens:
    data = lens.data if isinstance(lens.data, dict) else {}
    document = server.documents.get(data.get("uri", ""))
    op = document and document.version == data.get("version") and document.op_at(document.offset(lens.range.start))
    if not lens.command:
        lens.command = _totals_command(document, op) if document and op else types.Command(title="...", command="")
    return lens


def _commands(document: OpenDocument, span: types.Range) -> Iterator[types.Command]:
    start, end = document.lines_span(span)
    chunk, ops = document.document.chunk_at(start), document.ops_in(start, end)
    program, here = program_of(chunk), types.Range(span.start, span.start)
    is_input = Source("", document.document, document.document.chunks.index(chunk)).is_input_program
    sites, holders = [op for op in ops if program.site_of(op)], set(_holders(program))
    heads = [op for op in (chunk.module, *ops) if op and start <= op.start <= end]
    if len(sites) > 1:
        yield command(document, f"Run {len(sites)} dispatches", "profile", span)
        yield command(document, f"Generate benchmarks of {len(sites)} dispatches", "generateBenchmark", span)
    for op in [
        *(sites if len(sites) == 1 else ()),
        *(each for each in heads if each in holders or (is_input and each in program.entry_points)),
    ][:4]:
        yield from _runs(document, op)
    if sites:
        one = "dispatch" if len(sites) == 1 else "dispatches"
        yield command(document, f"Run {one} on IREE too, and compare", "profile", span, backend="*")
        yield command(document, "Trace workgroups", "trace", span)
        yield command(document, "Trace loads and stores", "trace", span, memory=True)
    if len(sites) == 1:
        yield command(document, "Extract dispatch as a reproducer", "extract", span)
    inner = next(
        (op for op in reversed(heads) if op.results and any(each.name == "func.func" for each in op.ancestors())), None
    )
    if inner and not enclosing_function(inner) and program.sites:
        yield command(
            document, f"Watch this value ({inner.results[0]})", "watch", document.range(inner.start, inner.start)
        )
    if not (program.sites or program.executables or is_input) or not (sites or holders.intersection(heads) or is_input):
        return
    function = next(filter(None, map(enclosing_function, ops)), None)
    root = program.roots_reaching(function)[0] if function else None
    named = {"function": root.symbol} if root and root.symbol else {}
    if (
        root
        and root.symbol
        and any(isinstance(size, Node) for each in dry_run(program, root).parameters for size in each.shape or ())
    ):
        yield command(document, "Set dynamic sizes", "setInputs", here, **named)
    if program.sites or is_input:
        yield command(document, "Find NaNs and memory faults (sanitize)", "sanitize", here, all=True, **named)
        yield command(document, "Verify against IREE", "verify", here, all=True, **named)
        yield command(document, "List allocations and commands (lower)", "lower", here, **named)
    yield command(document, "Show statistics", "statistics", here)
    yield command(document, "Open report", "report", here, **named)
    if sites:
        return
    if program.sites:
        yield command(
            document, "Run function on IREE too, and compare", "profile", here, all=True, backend="*", **named
        )
        yield command(document, "Trace function", "trace", here, all=True, **named)
        yield command(document, "Generate all benchmarks", "generateBenchmark", here, all=True)
        yield command(document, "Import the newest iree-profile beside this file", "importProfile", here)
    if program.phase == "stream":
        yield command(document, "Write an instrumented copy", "instrument", here)
    if len(program.executables) > 1:
        yield command(document, "Link executables", "link", here)
    yield command(document, "Write a copy without large constants", "elide", here)
    for phase in PHASES[PHASES.index(program.phase) + 1 if program.phase in PHASES else 0 :]:
        yield command(document, f"Compile with IREE and open the {phase} phase", "openPhase", here, phase=phase)


@server.about_document(types.TEXT_DOCUMENT_CODE_ACTION)
def code_actions(
    document: OpenDocument, params: types.CodeActionParams
) -> list[types.CodeAction] | list[types.Command]:
    start, end = document.lines_span(params.range)
    actions, only = [], params.context.only
    for finding in (each for each in document.findings if start <= each.span[0] <= end):
        if finding.fix:
            edits = [
                types.TextEdit(document.range(*edit[:2]), edit.text.decode("utf-8", "replace"))
                for edit in finding.fix.edits()
            ]
            change = types.WorkspaceEdit({document.uri: edits})
            actions.append(
                types.CodeAction(
                    finding.fix.title, types.CodeActionKind.QuickFix, [as_diagnostic(document, finding)], edit=change
                )
            )
    commands = list(_commands(document, params.range))
    if any(start <= op.start <= end for _, op in results.current(document)) or (commands and document.results):
        commands += (
            [command(document, "Pin these timings as the baseline", "pinBaseline")]
            if "last" in document.reports
            else []
        )
        commands.append(command(document, "Clear results", "clearResults"))
    commands = list({each.title: each for each in commands}.values())
    if not server.can("text_document.code_action.code_action_literal_support"):
        return commands
    actions += [types.CodeAction(each.title, types.CodeActionKind.Empty, command=each) for each in commands]
    return [action for action in actions if not only or (action.kind and action.kind in only)]
