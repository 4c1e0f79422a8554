"""The commands that run the dumps of a pass log, and leave their verdict on one."""

from collections.abc import Sequence

from lsprotocol import types

from dispatchlens.errors import UsageError
from dispatchlens.lsp.commands.answers import Answer
from dispatchlens.lsp.commands.files import write_files, written_files
from dispatchlens.lsp.commands.inputs import Ask, Prepared, prepare_function, prepare_sites
from dispatchlens.lsp.commands.invocation import Invocation
from dispatchlens.lsp.jobs import Needs
from dispatchlens.lsp.measurements import DUMP, WRONG_PASS, Message, Reach
from dispatchlens.lsp.results import Producer
from dispatchlens.operations.bisect import BisectRequest, bisect, host_of_log, is_log
from dispatchlens.wording.bisections import dump_message, headline, wrong_dump_message
from dispatchlens.workspace.findings import LocatedMessage
from dispatchlens.workspace.selections import Selection
from dispatchlens.workspace.sources import Source
from dispatchlens_grammar.scanning.tables import OP
from dispatchlens_hal.protocol.bisections import Bisection, WrongDump

_GROUP = "bisect"


async def find_pass(invocation: Invocation) -> Answer:
    """Bisects the kernels of the dump in the range, or the sites of a program, and marks the guilty dump or site."""
    of_log = is_log((await invocation.workspace()).file)
    prepared = await (_prepare_log(invocation) if of_log else prepare_sites(invocation))
    request = BisectRequest(
        call=prepared.call, selection=_kernels_in_range(invocation) if of_log else prepared.selection
    )
    result = await invocation.run("Finding the pass", lambda: bisect(prepared.workspace, request), Needs.WORKER)
    bisection = result.bisection
    if wrong := bisection.first_wrong:
        await (_mark_dump if of_log else _mark_site)(invocation, prepared, bisection, wrong)
    kind = types.MessageType.Info if bisection.conclusion == "none" else types.MessageType.Warning
    invocation.server.tell(" ".join([headline(bisection), *(f"Note: {note}." for note in bisection.notes)]), kind)
    if not wrong:
        return Answer(bisection)
    paths = write_files(invocation, result.files, _GROUP)
    return Answer(bisection, written_files(paths))


async def run_dump(invocation: Invocation) -> Answer:
    """Runs the kernels of the dump in the range, and says on it whether they compute what they did at first."""
    file = (await invocation.workspace()).file
    if invocation.arguments.range is None or not is_log(file):
        raise UsageError(f"{invocation.command} needs the range of a dump in a pass log")
    prepared = await _prepare_log(invocation)
    request = BisectRequest(call=prepared.call, selection=_kernels_in_range(invocation), only_dump=file.chunk + 1)
    bisection = (
        await invocation.run("Running the dump", lambda: bisect(prepared.workspace, request), Needs.WORKER)
    ).bisection
    text = dump_message(bisection)
    severity = "error" if any(dump.status == "wrong" for dump in bisection.dumps) else "information"
    await _leave_on_dump(invocation, prepared, Producer.DUMP, file.chunk + 1, Message(DUMP, text, severity))
    invocation.server.tell(text)
    return Answer(bisection)


async def _prepare_log(invocation: Invocation) -> Prepared:
    """Gets the inputs of the log's program."""
    workspace = await invocation.workspace()
    workspace.compiled = await invocation.run(
        "Reading the log", lambda: host_of_log(workspace.file), is_preparation=True
    )
    return await prepare_function(invocation, Ask.IF_MISSING)


def _kernels_in_range(invocation: Invocation) -> Selection:
    chosen = None if invocation.arguments.all else invocation.arguments.range
    return Selection(lines=(chosen.start.line + 1,)) if chosen else Selection()


async def _mark_dump(invocation: Invocation, prepared: Prepared, bisection: Bisection, wrong: WrongDump) -> None:
    file = prepared.workspace.file
    related = []
    if wrong.op:
        lines = file.document.lines
        offset = file.document.text.find(wrong.op.op.partition(".")[2].encode(), lines.start_of(wrong.op.log_line - 1))
        place = file.place(offset)
        message = "the first op whose value differs"
        related = [LocatedMessage(file=file.name, line=place.line, column=place.column, offset=offset, message=message)]
    verdict = Message(WRONG_PASS, wrong_dump_message(bisection, wrong), "error")
    await _leave_on_dump(invocation, prepared, Producer.BISECT, wrong.chunk, verdict, related)


async def _leave_on_dump(
    invocation: Invocation,
    prepared: Prepared,
    producer: Producer,
    number: int,
    message: Message,
    related: Sequence[LocatedMessage] = (),
) -> None:
    file = prepared.workspace.file
    dump = Source(file.name, file.document, number - 1)
    writer = prepared.result_writer(invocation, producer, dump)
    first_op = next(op for op in dump.program.chunk.ops if op.kind == OP)
    writer.add(first_op.start, {Reach.LOG: message}, related)
    await writer.commit()


async def _mark_site(invocation: Invocation, prepared: Prepared, bisection: Bisection, wrong: WrongDump) -> None:
    source = prepared.workspace.source
    writer = prepared.result_writer(invocation, Producer.BISECT)
    for site in [site for site in source.program.sites if source.line(site.op) == wrong.line][:1]:
        writer.add(site.op.start, {Reach.PROGRAM: Message(WRONG_PASS, wrong_dump_message(bisection, wrong), "error")})
    await writer.commit()
