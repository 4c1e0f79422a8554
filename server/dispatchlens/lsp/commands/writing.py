"""The commands that write files beside the document, or edit it."""

from collections.abc import Sequence
from pathlib import Path

from lsprotocol import types

from dispatchlens.errors import Error
from dispatchlens.lsp.commands.answers import Answer, AppliedEdit
from dispatchlens.lsp.commands.files import name_of_copy, show_files, write_and_show, write_files, written_files
from dispatchlens.lsp.commands.inputs import Ask, prepare_function, prepare_sites
from dispatchlens.lsp.commands.invocation import Invocation
from dispatchlens.lsp.commands.recording import ResultWriter
from dispatchlens.lsp.jobs import Needs
from dispatchlens.lsp.measurements import Message, Reach
from dispatchlens.lsp.results import Producer
from dispatchlens.operations.benchmarks import Benchmarks, BenchmarksRequest, benchmarks
from dispatchlens.operations.check import CheckReport
from dispatchlens.operations.compile_executables import compile_executables
from dispatchlens.operations.elide import ElideRequest, elide
from dispatchlens.operations.extract import ExtractRequest, extract
from dispatchlens.operations.instrument import instrument
from dispatchlens.operations.link import LinkRequest, link
from dispatchlens.operations.lower import LowerRequest, lower
from dispatchlens.operations.open_phase import OpenPhaseRequest, open_phase
from dispatchlens.operations.stats import StatsRequest, stats
from dispatchlens.wording.lowerings import lowering_table
from dispatchlens.wording.statistics import statistics_text
from dispatchlens.workspace.findings import reported
from dispatchlens_analyses.rewrites.edits import Edit
from dispatchlens_analyses.rewrites.mlir_text import safe_name
from dispatchlens_analyses.units import counted

_SKIPPED_NAMED = 3


async def write_benchmarks(invocation: Invocation) -> Answer:
    """Writes benchmarks of the selected sites. The user is asked for sizes only if a site gets none without them."""
    result = await _benchmarks(invocation, Ask.NEVER)
    if result.listing.skipped:
        result = await _benchmarks(invocation, Ask.IF_MISSING)
    reasons = [f"line {site.line}: {site.reason}" for site in result.listing.skipped]
    if not result.files:
        raise Error(f"no benchmark was written; {reasons[0]}")
    if reasons:
        warning = f"{counted(len(reasons), 'site')} got no benchmark; {'; '.join(reasons[:_SKIPPED_NAMED])}"
        invocation.server.tell(warning, types.MessageType.Warning)
    return Answer(result.listing, write_and_show(invocation, result.files))


async def write_reproducer(invocation: Invocation) -> Answer:
    """Writes the selected site as a module of its own, with its operands and our results."""
    prepared = await prepare_sites(invocation)
    workspace = prepared.workspace
    request = ExtractRequest(call=prepared.call, selection=prepared.selection)
    extraction = await invocation.run("Extracting the dispatch", lambda: extract(workspace, request), Needs.WORKER)
    folder = safe_name(f"{extraction.export}_reproducer")
    return Answer(extraction.report(), write_and_show(invocation, extraction.files, folder))


async def find_compile_failures(invocation: Invocation) -> Answer:
    """Marks the sites whose executables IREE cannot compile, and writes each of those alone."""
    workspace = await invocation.workspace()
    failures = await invocation.run("Compiling each executable", lambda: compile_executables(workspace))
    writer = ResultWriter(invocation, Producer.COMPILER, workspace.file, function_name=None, shapes={})
    for finding in failures.findings:
        writer.add(finding.span.start, {Reach.PROGRAM: Message(finding.code, finding.message, finding.severity)})
    await writer.commit(is_of_whole_chunk=True)
    report = CheckReport(findings=[reported(workspace.file, finding) for finding in failures.findings])
    if not failures.findings:
        invocation.server.tell("IREE fails on no executable of this module.")
    if not failures.reproducers:
        return Answer(report)
    return Answer(report, write_and_show(invocation, failures.reproducers, "failing_executables"))


async def write_instrumented(invocation: Invocation) -> Answer:
    """Writes a copy of the document with dispatch instrumentation."""
    workspace = await invocation.compiled_workspace()
    rewrite = await invocation.run("Instrumenting", lambda: instrument(workspace))
    name = name_of_copy(invocation, "instrumented")
    return Answer(effect=write_and_show(invocation, {name: rewrite.text(name)}))


async def link_executables(invocation: Invocation) -> Answer:
    """Merges the executables in one edit that the user can undo. Where that cannot be, it writes a linked copy."""
    workspace = await invocation.compiled_workspace()
    request = LinkRequest(target=invocation.arguments.target or "*")
    rewrite = await invocation.run("Linking", lambda: link(workspace, request))
    is_editable = invocation.is_about_open_document and not invocation.document.origin
    if rewrite.source is workspace.file and is_editable and invocation.server.client.apply_edit:
        return Answer(effect=await _apply(invocation, rewrite.edits, "Link executables"))
    name = name_of_copy(invocation, "linked")
    return Answer(effect=write_and_show(invocation, {name: rewrite.text(name)}))


async def write_elided(invocation: Invocation) -> Answer:
    """Writes a copy of the document without its large constants."""
    workspace = await invocation.workspace()
    text = await invocation.run("Eliding constants", lambda: elide(workspace, ElideRequest()))
    return Answer(effect=write_and_show(invocation, {name_of_copy(invocation, "elided"): text}))


async def write_lowering(invocation: Invocation) -> Answer:
    """Writes the list of what a call of the function allocates and submits."""
    prepared = await prepare_function(invocation)
    lowering = await invocation.run("Lowering", lambda: lower(prepared.workspace, LowerRequest(call=prepared.call)))
    warnings = [f"warning: {text}" for text in (*lowering.warnings, *lowering.not_evaluated)]
    text = "".join(f"{line}\n" for line in (*lowering_table(lowering), *warnings))
    return Answer(lowering, write_and_show(invocation, {"lowered.txt": text.encode()}))


async def write_statistics(invocation: Invocation) -> Answer:
    """Writes the statistics of the module as the command line prints them."""
    prepared = await prepare_function(invocation)
    outcome = await invocation.run("Counting", lambda: stats(prepared.workspace, StatsRequest(call=prepared.call)))
    text = statistics_text(outcome.statistics, outcome.overview)
    return Answer(outcome.statistics, write_and_show(invocation, {"statistics.txt": text.encode()}), outcome.overview)


async def write_phase(invocation: Invocation) -> Answer:
    """Writes the module as IREE prints it at a later phase, and shows it."""
    paths = await written_phase(invocation)
    show_files(invocation.server, paths)
    return Answer(effect=written_files(paths))


async def written_phase(invocation: Invocation) -> list[Path]:
    request = OpenPhaseRequest(phase=invocation.arguments.phase or "stream")
    workspace = await invocation.compiled_workspace()
    text = await invocation.run(f"Compiling to the {request.phase} phase", lambda: open_phase(workspace, request))
    paths = write_files(invocation, {name_of_copy(invocation, request.phase): text})
    if request.phase == "stream" and workspace.compiled:
        invocation.document.compiled_path = paths[0]  # Navigation can now lead from a source op to its sites.
    return paths


async def _benchmarks(invocation: Invocation, ask: Ask) -> Benchmarks:
    prepared = await prepare_sites(invocation, ask)
    request = BenchmarksRequest(
        call=prepared.call, selection=prepared.selection, names_sites=bool(prepared.selection.spans)
    )
    return await invocation.run("Making benchmarks", lambda: benchmarks(prepared.workspace, request))


async def _apply(invocation: Invocation, edits: Sequence[Edit], label: str) -> AppliedEdit:
    """Has the editor apply edits. One that knows versions refuses them if the user has typed meanwhile."""
    invocation.require_unedited()
    document = invocation.document
    changes = document.text_edits(edits)
    if invocation.server.client.versioned_edits:
        identifier = types.OptionalVersionedTextDocumentIdentifier(document.uri, document.version)
        edit = types.WorkspaceEdit(document_changes=[types.TextDocumentEdit(identifier, changes)])
    else:
        edit = types.WorkspaceEdit({document.uri: changes})
    response = await invocation.server.workspace_apply_edit_async(types.ApplyWorkspaceEditParams(edit, label))
    return AppliedEdit(applied=response.applied)
