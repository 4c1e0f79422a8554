"""`check` of an input program or a model: lints what IREE makes of it, at the places that this came from."""

from collections.abc import Sequence
from itertools import chain

from dispatchlens.errors import Error
from dispatchlens.workspace.calls import CallSpec, resolve
from dispatchlens.workspace.compiling import CompileError
from dispatchlens.workspace.sources import Source
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.checking import lint_findings
from dispatchlens_analyses.findings import Finding
from dispatchlens_analyses.units import counted
from dispatchlens_grammar.origins import name_of
from dispatchlens_grammar.tree import Op

_NOT_LINTED = "not-linted"
_STALL = "readback-stall"


def compiled_findings(workspace: Workspace, call: CallSpec, earlier: Sequence[Finding]) -> list[Finding]:
    """Returns the lints of the program's stream phase, or one finding that says why they could not look.

    `earlier` are the findings of the program's own text.
    """
    file = workspace.file
    if any(finding.severity == "error" or finding.code == "other-release" for finding in earlier):
        return []
    if file.program.has_gaps or file.program.chunk.is_excerpt:
        return [_not_linted(file, "information", "it is only a part of a program")]
    try:
        compiled = workspace.source
    except Error as error:
        refusal = _why_not_compiled(workspace, error)
        is_explained = error.place and any(finding.span.start == refusal.span.start for finding in earlier)
        return [] if is_explained else [refusal]

    if call.function and not file.model and call.function.removeprefix("@") not in compiled.program.chunk.symbols():
        call = CallSpec()  # The function is that of another chunk.
    with compiled.placing_errors():
        shapes = resolve(compiled, workspace.settings, call).input_shapes()
        findings = chain.from_iterable(lint_findings(compiled.program.chunk, shapes, workspace.settings.disabled_lints))
        moved = [_at_origin(compiled, finding) for finding in findings]
    # One op of the user's may become several dispatches, which then have the same finding.
    distinct = {(finding.span, finding.code, finding.message): finding for finding in moved}
    known = {(finding.span, finding.code) for finding in earlier}
    new = [finding for finding in distinct.values() if (finding.span, finding.code) not in known]
    return new if _STALL in workspace.settings.disabled_lints else [*new, *_stalls_of_irees_importer(file)]


def _stalls_of_irees_importer(file: Source) -> list[Finding]:
    """Returns one finding for the waits that our importer avoids, as the user may compile the model without it."""
    nodes = file.model.nodes if file.model else {}
    names = {name for name, node in nodes.items() if node.kind == "DynamicQuantizeLinear"}
    ops = (op for function in file.program.functions if names for op in function.walk())
    first = next((op for op in ops if name_of(op) in names), None)
    if first is None:
        return []
    message = (
        f"if `iree-import-onnx` imports the model, the device idles at {counted(len(names), 'node')} of this kind "
        "while the host reads a scale and a zero point back; a module from `optimize` does not wait"
    )
    return [Finding(first, "information", _STALL, message)]


def _why_not_compiled(workspace: Workspace, error: Error) -> Finding:
    file = workspace.file
    reason = workspace.terms.advise(error.cause, error.remedy)
    if not isinstance(error, CompileError) or error.failure.output is None:
        return _not_linted(file, "information", reason)  # IREE did not run.
    # Text may be meant for flags or a build that we were not told of. Whatever is wrong with a model is an error.
    severity = "error" if file.model else "information" if error.is_of_other_release else "warning"
    finding = _not_linted(file, severity, reason)
    if error.place is None:
        return finding
    start = file.document.lines.offset(error.place.line - 1, error.place.column - 1)
    return finding._replace(place=(start, start + 1))


def _not_linted(file: Source, severity: str, reason: str) -> Finding:
    chunk = file.program.chunk
    first = next(iter(file.program.functions or chunk.ops), None)
    message = f"the lints could not look at this program's dispatches: {reason}"
    return Finding(first or (chunk.start, chunk.start), severity, _NOT_LINTED, message)


def _at_origin(compiled: Source, finding: Finding) -> Finding:
    """Returns a finding at the user's ops. Its fix is dropped, since that edits what IREE printed."""
    user_chunk = (compiled.original or compiled).program.chunk

    def origin_of(offset: int) -> Op | None:
        return user_chunk.op_at(compiled.own_offset(offset))

    place = origin_of(finding.span.start) or (user_chunk.start, user_chunk.start)
    related = [(origin, role) for op, role in finding.related if (origin := origin_of(op.start))]
    return finding._replace(place=place, related=related, fix=None)
