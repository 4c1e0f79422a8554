"""The commands that compare a program's values with those of a reference."""

import asyncio
from pathlib import Path

import msgspec
from lsprotocol import types
from rapidfuzz.distance import Levenshtein

from dispatchlens.errors import Error
from dispatchlens.lsp.commands.answers import Answer
from dispatchlens.lsp.commands.files import write_and_show
from dispatchlens.lsp.commands.inputs import Ask, prepare_function
from dispatchlens.lsp.commands.invocation import Invocation
from dispatchlens.lsp.documents import OpenDocument
from dispatchlens.lsp.fingerprints import program_digest
from dispatchlens.lsp.jobs import Needs
from dispatchlens.lsp.measurements import RELATIVE_ERROR, Message, Reach
from dispatchlens.lsp.messages import ASK_REFERENCE, AskReferenceParams, read_message
from dispatchlens.lsp.results import Comparison, DriftRun, Producer, Result
from dispatchlens.operations.drift import DriftReport, DriftRequest, blamed_reproducers, paired_drift
from dispatchlens.wording.drifts import error_text, value_text, what_iree_did, what_was_compared
from dispatchlens.workspace.references import Reference
from dispatchlens_grammar.positions import cited
from dispatchlens_hal.processes.errors import RunCancelledError
from dispatchlens_hal.protocol.drifts import PairedValue

_PROGRAM_SUFFIXES = (".mlir", ".mlirbc", ".onnx", ".pt2")
_CHOICES_OFFERED = 8


async def find_drift(invocation: Invocation) -> Answer:
    """Leaves on each paired site its relative error, and on the first to blame a diagnostic."""
    invocation.access.require_trust()
    reference = await _reference(invocation)
    prepared = await prepare_function(invocation, Ask.IF_MISSING)
    workspace = prepared.workspace
    request = DriftRequest(call=prepared.call, reference=reference)
    name = Path(reference.path).name
    invocation.use_as_program(reference.path)

    def compare() -> tuple[DriftReport, Comparison]:
        report, partners = paired_drift(workspace, request)
        sites = enumerate(workspace.source.program.sites)
        blamed = (number for number, site in sites if report.blame and site.op.start == report.blame.offset)
        return report, Comparison(
            program_digest=program_digest(workspace.file.program),
            function=prepared.function_name,
            reference=reference,
            partners=partners,
            blame=report.blame,
            blamed_site=next(blamed, None),
        )

    report, comparison = await invocation.run(f"Comparing with {name}", compare, Needs.WORKER)
    writer = prepared.result_writer(invocation, Producer.DRIFT)
    writer.add_findings(report.findings, report.data)
    for value in _worst_of_each_site(report.values):
        text = f"{value_text(value, name)} ({report.data} data)"
        hint = f"error {error_text(value.relative_error)}"
        writer.add(value.offset, {Reach.PROGRAM: Message(RELATIVE_ERROR, text, hint=hint)})
    await writer.commit(is_of_whole_chunk=True, outcome=DriftRun(request, report), comparison=comparison)

    blame = report.blame
    blamed = [f"The values part at {blame.reference_node or cited(blame.line)}."] if blame else []
    kind = types.MessageType.Warning if blamed else types.MessageType.Info
    invocation.server.tell(" ".join([*blamed, *what_was_compared(report), *what_iree_did(report)]), kind)
    return Answer(report)


async def write_blamed_sites(invocation: Invocation) -> Answer:
    """Writes the site that the latest comparison blames, of both programs and with their operands."""
    result = await latest_comparison(invocation)
    comparison = result.comparison if result else None
    if comparison is None or comparison.blame is None or comparison.blamed_site is None:
        raise Error("no site is blamed; compare the program with a reference first")
    workspace = await invocation.compiled_workspace()
    invocation.use_as_program(comparison.reference.path)
    blame, site = comparison.blame, comparison.blamed_site

    def extract() -> dict[str, bytes]:
        offset = workspace.source.program.sites[site].op.start
        return blamed_reproducers(workspace, comparison.request, msgspec.structs.replace(blame, offset=offset))

    files = await invocation.run("Extracting both sites", extract, Needs.WORKER)
    return Answer(effect=write_and_show(invocation, files, "drift"))


async def latest_comparison(invocation: Invocation) -> Result | None:
    """Returns the result of comparing the command's program with a reference, if there is one that still holds."""
    document = invocation.document
    if document.results.latest(Producer.DRIFT) is None:
        return None
    file = (await invocation.workspace()).file
    digest = await asyncio.to_thread(lambda: program_digest(file.program))
    return document.results.compared(digest, document.environment)


def _worst_of_each_site(values: list[PairedValue]) -> list[PairedValue]:
    """Returns one value for a site that has several outputs, or that runs in a loop."""
    worst: dict[int, PairedValue] = {}
    for value in values:
        other = worst.setdefault(value.offset, value)
        if not float(value.relative_error) <= float(other.relative_error):  # NaN is the worst.
            worst[value.offset] = value
    return list(worst.values())


async def _reference(invocation: Invocation) -> Reference:
    """Returns the reference with paths that start from the document's folder. The user is asked if none is named."""
    named = invocation.arguments.against or await _ask_user(invocation)
    reference = Reference(path=named) if isinstance(named, str) else named
    return reference.starting_from(invocation.folder)


async def _ask_user(invocation: Invocation) -> str:
    server = invocation.server
    candidates = _programs_beside(invocation.document)
    if server.has_extension:
        question = AskReferenceParams(candidates=list(map(str, candidates)))
        answer = await server.protocol.send_request_async(ASK_REFERENCE, msgspec.to_builtins(question))
        if answer is not None:
            return read_message(answer, str, f"the answer to {ASK_REFERENCE}")
    elif not candidates:
        raise Error("there is no other program beside this one; name the reference in the argument 'against'")
    else:
        choices = [types.MessageActionItem(path.name) for path in candidates[:_CHOICES_OFFERED]]
        params = types.ShowMessageRequestParams(types.MessageType.Info, "Which program has the right values?", choices)
        if choice := await server.window_show_message_request_async(params):
            return choice.title
    raise RunCancelledError("no reference was chosen")


def _programs_beside(document: OpenDocument) -> list[Path]:
    """Returns the other programs in a document's folder, with the most alike name first."""
    own = document.path
    if own is None:
        return []
    programs = sorted(path for path in own.parent.glob("*") if path.suffix in _PROGRAM_SUFFIXES and path != own)
    return sorted(programs, key=lambda path: Levenshtein.distance(path.name, own.name))
