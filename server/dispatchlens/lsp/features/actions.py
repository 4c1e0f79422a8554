"""Code actions: quick fixes, and the commands that apply to some lines. Whatever a lens offers is among them."""

from collections.abc import Iterator, Sequence

from lsprotocol import types
from msgspec.structs import replace

from dispatchlens.lsp.diagnostics import as_diagnostic
from dispatchlens.lsp.features.offers import (
    arguments_at,
    arguments_for,
    can_be_optimized,
    dump_offers,
    offer,
    ops_with_totals,
    run_offers,
)
from dispatchlens.lsp.fingerprints import program_digest
from dispatchlens.lsp.messages import CommandArguments
from dispatchlens.lsp.positions import LineSpan
from dispatchlens.lsp.results import Producer
from dispatchlens.lsp.server import LensServer
from dispatchlens.lsp.snapshots import Snapshot
from dispatchlens.operations.open_phase import PHASES
from dispatchlens_analyses.host.dry_runs import dry_run
from dispatchlens_analyses.model.executables import EXPORTS
from dispatchlens_analyses.model.functions import enclosing_function
from dispatchlens_analyses.model.program import Program, program_of
from dispatchlens_analyses.symbolic.nodes import Node
from dispatchlens_grammar.tree import Op

_RUNNABLE_OP_LIMIT = 4
_EVERY_BACKEND = "*"


def register(server: LensServer) -> None:
    server.on_query(types.TEXT_DOCUMENT_CODE_ACTION, _code_actions)


def _code_actions(snapshot: Snapshot, params: types.CodeActionParams) -> list[types.CodeAction] | list[types.Command]:
    """Returns the actions of a range. An editor that knows only bare commands gets no quick fixes."""
    lines = snapshot.lines_of(params.range)
    commands = list(_SelectedLines(snapshot, params.range).offers())
    is_measured = any(lines.holds(op.start) and snapshot.messages_at(op) for op in snapshot.measured_ops())
    if is_measured or (commands and snapshot.results.by_offset):
        commands += _measurement_offers(snapshot, params.range)
    commands_by_title = {command.title: command for command in commands}
    if not snapshot.client.code_action_literals:
        return list(commands_by_title.values())

    actions = list(_quick_fixes(snapshot, lines))
    for title, command in commands_by_title.items():
        actions.append(types.CodeAction(title, types.CodeActionKind.Empty, command=command))
    if wanted_kinds := params.context.only:
        return [action for action in actions if action.kind and action.kind in wanted_kinds]
    return actions


def _quick_fixes(snapshot: Snapshot, lines: LineSpan) -> Iterator[types.CodeAction]:
    for finding in snapshot.findings:
        if finding.fix and lines.holds(finding.span.start):
            yield types.CodeAction(
                title=finding.fix.title,
                kind=types.CodeActionKind.QuickFix,
                diagnostics=[as_diagnostic(snapshot, finding)],
                edit=types.WorkspaceEdit({snapshot.uri: snapshot.text_edits(finding.fix.edits())}),
            )


def _measurement_offers(snapshot: Snapshot, lsp_range: types.Range) -> Iterator[types.Command]:
    whole_document = CommandArguments(uri=snapshot.uri)
    if snapshot.results.latest(Producer.DRIFT):
        program = program_of(snapshot.content.chunk_at(snapshot.offset(lsp_range.start)))
        result = snapshot.results.compared(program_digest(program), snapshot.environment)
        if result and result.comparison and result.comparison.blamed_site is not None:
            in_this_chunk = arguments_for(snapshot.uri, lsp_range)
            yield offer("Extract the blamed dispatch from both programs", "extractDrift", in_this_chunk)
    if snapshot.results.last_profile:
        yield offer("Pin these timings as the baseline", "pinBaseline", whole_document)
    yield offer("Clear results", "clearResults", whole_document)


class _SelectedLines:
    """The lines that the editor asks about, and the commands that apply to what is on them."""

    def __init__(self, snapshot: Snapshot, lsp_range: types.Range) -> None:
        lines = snapshot.lines_of(lsp_range)
        chunk = snapshot.content.chunk_at(lines.start)
        first_line_end = snapshot.lines.end_of(lsp_range.start.line)
        following = snapshot.content.chunk_at(first_line_end + 1)
        self._is_at_header = following.title is not None and lines.start < following.start
        if self._is_at_header:
            chunk = following
            lsp_range = snapshot.range(chunk.start + 1, chunk.start + 1)
        self._snapshot = snapshot
        self._program = program_of(chunk)
        self._is_input_program = snapshot.is_input_program(chunk)

        self._ops = snapshot.ops_in(lines.start, lines.end)
        self._compiled = snapshot.compiled_program(chunk)
        self._sites = [op for op in self._ops if snapshot.is_site(op)]
        self._ops_starting_here = [op for op in (chunk.module, *self._ops) if op and lines.holds(op.start)]
        self._ops_with_totals = set(ops_with_totals(self._program))

        self._about_selection = arguments_for(snapshot.uri, lsp_range)
        self._about_cursor = arguments_for(snapshot.uri, types.Range(lsp_range.start, lsp_range.start))

    def offers(self) -> Iterator[types.Command]:
        """Yields the commands, from the most particular to the most general."""
        if self._is_at_header:
            yield from dump_offers(self._snapshot, self._program.chunk)
        yield from self._run_offers()
        if self._sites:
            yield from self._site_offers()
        elif any(op.name in EXPORTS for op in self._ops_starting_here):
            yield from self._code_offers(opens_files=True)
        if can_be_optimized(self._program) and any(map(self._has_headroom, self._ops_starting_here)):
            yield offer("Optimize: put our faster kernel into a module for IREE", "optimize", self._about_function())
        yield from self._watch_offers()
        yield from self._view_offers()
        is_at_totals = not self._ops_with_totals.isdisjoint(self._ops_starting_here)
        if not (self._sites or is_at_totals or self._is_input_program or self._is_at_header):
            return
        yield from self._function_offers()
        # A site's menu is long enough without these.
        if not self._sites:
            yield from self._module_offers()

    def _run_offers(self) -> Iterator[types.Command]:
        """Yields the commands of the lenses on these lines. Several sites share one command."""
        runnable_ops = []
        site_count = len(self._sites)
        if site_count > 1:
            yield offer(f"Run {site_count} dispatches", "profile", self._about_selection)
            yield offer(f"Generate benchmarks of {site_count} dispatches", "generateBenchmark", self._about_selection)
        else:
            runnable_ops += self._sites
        runnable_ops += filter(self._has_lens, self._ops_starting_here)
        for op in runnable_ops[:_RUNNABLE_OP_LIMIT]:
            yield from run_offers(self._snapshot, op)

    def _has_lens(self, op: Op) -> bool:
        return op in self._ops_with_totals or (self._is_input_program and op in self._program.entry_points)

    def _has_headroom(self, op: Op) -> bool:
        times = (message.time for message in self._snapshot.messages_at(op))
        return any(time and time.has_headroom for time in times)

    def _site_offers(self) -> Iterator[types.Command]:
        sites = self._about_selection
        is_one = len(self._sites) == 1
        noun = "dispatch" if is_one else "dispatches"
        yield offer(f"Run {noun} on IREE too, and compare", "profile", replace(sites, backend=_EVERY_BACKEND))
        yield offer("Trace workgroups", "trace", sites)
        yield offer("Trace loads and stores", "trace", replace(sites, memory=True))
        if is_one:
            yield offer("Extract dispatch as a reproducer", "extract", sites)
        yield from self._code_offers(opens_files=is_one)

    def _code_offers(self, opens_files: bool) -> Iterator[types.Command]:
        sites = self._about_selection
        yield offer("Show generated figures on hover", "generateCode", sites)
        if opens_files:
            yield offer("Open configured IR", "generateCode", replace(sites, form="configured"))
            yield offer("Open LLVM IR", "generateCode", replace(sites, form="llvm"))
            yield offer("Open assembly", "generateCode", replace(sites, form="assembly"))

    def _watch_offers(self) -> Iterator[types.Command]:
        """Yields the command that watches the last value that these lines define, if that is in a kernel."""
        values = [
            op for op in self._ops_starting_here if op.results and (_is_inside_func(op) or _is_in_linalg_body(op))
        ]
        if not values or not (self._program.sites or self._is_input_program):
            return
        op = values[-1]
        if _is_in_linalg_body(op) if self._is_input_program else enclosing_function(op) is None:
            yield offer(f"Watch this value ({op.results[0]})", "watch", arguments_at(self._snapshot, op))

    def _view_offers(self) -> Iterator[types.Command]:
        """Yields the command that shows the tensors of the site, the kernel or the function on these lines."""
        if not (self._program.sites or self._is_input_program):
            return
        ops = self._ops_starting_here
        if self._sites or any(op.results and (self._is_input_program or enclosing_function(op) is None) for op in ops):
            yield offer("View tensors", "viewTensors", self._about_selection)
        elif any(op in self._program.entry_points for op in ops):
            yield offer("View arguments and results", "viewTensors", self._about_function())

    def _function_offers(self) -> Iterator[types.Command]:
        function = self._about_function()
        root = self._root_function()
        if root and root.symbol and _has_dynamic_sizes(self._program, root):
            yield offer("Set dynamic sizes", "setInputs", function)
        if self._program.sites or self._is_input_program:
            whole_call = replace(function, all=True)
            yield offer("Find NaNs and memory faults (sanitize)", "sanitize", whole_call)
            yield offer("Verify against IREE", "verify", whole_call)
            if self._program.chunk.title is None and can_be_optimized(self._program):
                yield offer("Find the pass that miscompiles it (bisect)", "bisect", whole_call)
            yield offer("Find where the values part from a reference's", "findDrift", whole_call)
            yield offer("List allocations and commands (lower)", "lower", function)
        yield offer("Show statistics", "statistics", self._about_cursor)
        yield offer("Open report", "report", function)

    def _module_offers(self) -> Iterator[types.Command]:
        module = self._about_cursor
        if self._program.sites or self._is_input_program:
            whole_call = replace(self._about_function(), all=True)
            yield offer("Run function on IREE too, and compare", "profile", replace(whole_call, backend=_EVERY_BACKEND))
            yield offer("Trace function", "trace", whole_call)
            yield offer("Generate all benchmarks", "generateBenchmark", replace(module, all=True))
            yield offer("Import the newest iree-profile beside this file", "importProfile", module)
        if self._program.phase == "stream" or self._is_input_program:
            yield offer("Write an instrumented copy", "instrument", module)
        if len((self._compiled or self._program).executables) > 1:
            yield offer("Link executables", "link", module)
        yield offer("Find the executables that IREE cannot compile", "compileExecutables", module)
        yield offer("Show the generated figures of all sites on hover", "generateCode", replace(module, all=True))
        yield offer("Write a copy without large constants", "elide", module)
        for phase in _phases_after(self._program.phase):
            yield offer(f"Compile with IREE and open the {phase} phase", "openPhase", replace(module, phase=phase))

    def _root_function(self) -> Op | None:
        """Returns an entry point or initializer that reaches the first function on these lines."""
        for op in self._ops:
            if function := enclosing_function(op):
                return self._program.roots_reaching(function)[0]
        return None

    def _about_function(self) -> CommandArguments:
        root = self._root_function()
        if root is None or not root.symbol:
            return self._about_cursor
        return replace(self._about_cursor, function=root.symbol)


def _is_inside_func(op: Op) -> bool:
    return any(ancestor.name == "func.func" for ancestor in op.ancestors())


def _is_in_linalg_body(op: Op) -> bool:
    return any(ancestor.name.startswith("linalg.") for ancestor in op.ancestors())


def _has_dynamic_sizes(program: Program, function: Op) -> bool:
    shapes = (parameter.shape or () for parameter in dry_run(program, function).parameters)
    return any(isinstance(size, Node) for shape in shapes for size in shape)


def _phases_after(phase: str) -> Sequence[str]:
    """Returns the phases that IREE can compile on to. From one that is not among them, all are offered."""
    if phase not in PHASES:
        return PHASES
    return PHASES[PHASES.index(phase) + 1 :]
