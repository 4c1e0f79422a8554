"""Code lenses: the totals of a module, executable, function or submission, and the commands that run it."""

import contextlib
from collections.abc import Iterator

import msgspec
from lsprotocol import types

from dispatchlens.lsp.features.offers import arguments_at, dump_offers, offer, ops_with_totals, run_offers
from dispatchlens.lsp.server import LensServer
from dispatchlens.lsp.snapshots import Snapshot, program_at
from dispatchlens.wording.dumps import dump_summary
from dispatchlens_analyses.effects.peaks import peaks_of
from dispatchlens_analyses.effects.totals import WorkTotals, call_totals, site_cost, totals_of
from dispatchlens_analyses.host.dry_runs import Inputs, dry_run
from dispatchlens_analyses.model.executables import exports_of, is_executable
from dispatchlens_analyses.model.functions import enclosing_function, function_kind
from dispatchlens_analyses.model.program import Program, program_of
from dispatchlens_analyses.statistics.dumps import dump_listing
from dispatchlens_analyses.statistics.exports import lone_cost
from dispatchlens_analyses.symbolic.nodes import total
from dispatchlens_analyses.units import byte_size, counted, flop_count
from dispatchlens_grammar.interruption import checkpoint
from dispatchlens_grammar.tree import Op

_EAGER_TOTALS_LIMIT = 400  # In a document with more sites, a lens gets its totals only when it comes on screen.
_DUMP_LENS_LIMIT = 20_000  # A pass log with more sites in all would keep the editor waiting.
_SITE_LENS_LIMIT = 2000  # In a document with more sites, they get no lenses of their own.


class _LensData(msgspec.Struct, frozen=True):
    """What the editor hands back when it asks for the totals of a lens."""

    uri: str
    version: int


def register(server: LensServer) -> None:
    server.on_query(types.TEXT_DOCUMENT_CODE_LENS, _code_lenses, types.CodeLensOptions(resolve_provider=True))
    server.on(types.CODE_LENS_RESOLVE, _resolve_lens)


def _code_lenses(snapshot: Snapshot, params: types.CodeLensParams) -> list[types.CodeLens]:
    programs = [program_of(chunk) for chunk in snapshot.content.chunks]
    site_count = sum(len(program.sites) for program in programs)
    lenses: list[types.CodeLens] = []
    if site_count <= _DUMP_LENS_LIMIT and any(program.chunk.title for program in programs):
        lenses += _dump_lenses(snapshot)
    for program in programs:
        header = snapshot.range(
            snapshot.lines.start_of(snapshot.lines.line_of(program.chunk.start)), program.chunk.start
        )
        lenses += (types.CodeLens(header, command) for command in dump_offers(snapshot, program.chunk))
        lenses += _lenses_of_program(snapshot, program, site_count)
    return lenses


def _dump_lenses(snapshot: Snapshot) -> Iterator[types.CodeLens]:
    """Yields the figures of each dump of a pass log, on its header."""
    chunks = snapshot.content.chunks
    for chunk, dump in zip(chunks, dump_listing(chunks).dumps):
        if chunk.members and (summary := dump_summary(dump)):
            header = snapshot.range(snapshot.lines.start_of(dump.line - 1), chunk.start)
            yield types.CodeLens(header, offer(summary, "statistics", arguments_at(snapshot, chunk.members[0])))


def _lenses_of_program(snapshot: Snapshot, program: Program, site_count: int) -> Iterator[types.CodeLens]:
    """Yields the lenses of one chunk. `site_count` is that of the whole document."""
    data = msgspec.to_builtins(_LensData(snapshot.uri, snapshot.version))
    for op in ops_with_totals(program):
        checkpoint()
        totals = _totals_offer(snapshot, op) if site_count <= _EAGER_TOTALS_LIMIT else None
        yield types.CodeLens(snapshot.head_range(op), totals, data)
        yield from _run_lenses(snapshot, op)
    if site_count <= _SITE_LENS_LIMIT:
        for site in program.sites:
            yield from _run_lenses(snapshot, site.op)
    if snapshot.is_input_program(program.chunk):
        yield from _lenses_of_input_program(snapshot, program)


def _lenses_of_input_program(snapshot: Snapshot, program: Program) -> Iterator[types.CodeLens]:
    """Yields the lenses of its entry points, and once it is compiled their totals and the lenses of its sites."""
    compiled = snapshot.compiled_program(program.chunk)
    for function in program.entry_points:
        counterpart = compiled.chunk.symbols().get(function.symbol or "") if compiled else None
        if compiled and counterpart:
            totals = _function_totals(compiled, counterpart, snapshot.environment.input_shapes(compiled))
            command = offer(totals, "statistics", arguments_at(snapshot, function))
            yield types.CodeLens(snapshot.head_range(function), command)
        yield from _run_lenses(snapshot, function)
    if compiled and len(compiled.sites) <= _SITE_LENS_LIMIT:
        for op in map(snapshot.op_at, sorted(snapshot.compiled_sites())):
            if op and snapshot.is_site(op) and not program.site_of(op):
                yield from _run_lenses(snapshot, op)


def _run_lenses(snapshot: Snapshot, op: Op) -> list[types.CodeLens]:
    head = snapshot.head_range(op)
    return [types.CodeLens(head, command) for command in run_offers(snapshot, op)]


async def _resolve_lens(server: LensServer, lens: types.CodeLens) -> types.CodeLens:
    """Fills in the totals of a lens that was sent without them, if its document has not changed since."""

    def totals(snapshot: Snapshot) -> types.Command | None:
        op = snapshot.op_at(snapshot.offset(lens.range.start))
        return _totals_offer(snapshot, op) if op else None

    with contextlib.suppress(msgspec.ValidationError):
        data = msgspec.convert(lens.data, _LensData)
        document = server.documents.get(data.uri)
        if lens.command is None and document and document.version == data.version:
            lens.command = await document.query(totals)
    lens.command = lens.command or types.Command(title="...", command="")  # LSP requires one.
    return lens


def _totals_offer(snapshot: Snapshot, op: Op) -> types.Command:
    """Returns a command that has the op's totals as its title, and shows the statistics."""
    return offer(_totals_text(snapshot, op), "statistics", arguments_at(snapshot, op))


def _totals_text(snapshot: Snapshot, op: Op) -> str:
    program = program_at(op)
    if op.name == "builtin.module":
        return _module_totals(program)
    shapes = snapshot.environment.input_shapes(program)
    if is_executable(op):
        return _executable_totals(program, op, shapes)
    function = enclosing_function(op)
    if function is None or function is op:
        return _function_totals(program, op, shapes)
    return _submission_totals(program, op, function, shapes)


def _module_totals(program: Program) -> str:
    counts = [
        counted(len(program.sites), "dispatch site"),
        counted(len(program.executables), "executable"),
        counted(len(program.globals), "global"),
    ]
    return f"{program.phase}: {' · '.join(counts)}"


def _executable_totals(program: Program, executable: Op, shapes: Inputs) -> str:
    sites = [site_cost(program, site, shapes) for site in program.sites_by_executable.get(executable, ())]
    parts = [counted(len(exports_of(executable)), "export"), counted(len(sites), "site")]
    if sites:
        parts.append(flop_count(total(site.cost.flops * site.calls for site in sites)))
        parts.append(byte_size(total(site.cost.bytes * site.calls for site in sites)))
    elif not program.sites:
        costs = [lone_cost(export) for export in exports_of(executable)]
        parts += flop_count(total(cost.flops for cost in costs)), byte_size(total(cost.bytes for cost in costs))
    return " · ".join(parts)


def _function_totals(program: Program, function: Op, shapes: Inputs) -> str:
    call = dry_run(program, function if function.symbol in shapes else program.wrapper_of(function), shapes)
    text = f"{_work_text(call_totals(call))} · peak {byte_size(peaks_of(call).transient)}"
    return f"{text} at load" if function_kind(function) == "initializer" else text


def _submission_totals(program: Program, op: Op, function: Op, shapes: Inputs) -> str:
    root = program.roots_reaching(function)[0]
    call = dry_run(program, root, shapes)
    for submission in call.submissions:
        if submission.op is op:
            return _work_text(totals_of(submission.commands))
    # Before scheduling, the planner forms the submissions, and they have no op of their own.
    commands_inside = (command for command in call.commands if op in command.op.ancestors())
    return _work_text(totals_of(commands_inside))


def _work_text(totals: WorkTotals) -> str:
    traffic = totals.bytes_read + totals.bytes_written
    return f"{counted(totals.dispatches, 'dispatch')} · {flop_count(totals.flops)} · {byte_size(traffic)}"
