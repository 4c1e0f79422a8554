"""The command that writes a faster module, and says on each line what that runs."""

from collections.abc import Sequence

from lsprotocol import types

from dispatchlens.lsp.commands.answers import Answer
from dispatchlens.lsp.commands.files import require_room_for_files, show_file, stem_of, write_files, written_files
from dispatchlens.lsp.commands.inputs import Ask, prepare_function
from dispatchlens.lsp.commands.invocation import Invocation
from dispatchlens.lsp.jobs import Needs
from dispatchlens.lsp.measurements import OPTIMIZATION, Message, Reach
from dispatchlens.lsp.results import Producer
from dispatchlens.operations.optimize import DEFAULT_BUDGET, OptimizeRequest, optimize
from dispatchlens.wording.optimizations import accuracy, choice_hint, choice_text, headline, notes, optimization_lines
from dispatchlens.workspace.sources import Source
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.protocol.common import StandIn
from dispatchlens_hal.protocol.optimizations import SiteChoice

_TABLE_FILE = "trials.txt"


async def write_optimized(invocation: Invocation) -> Answer:
    """Writes the module, the files that build it again, and the table of its trials, which it opens."""
    require_room_for_files(invocation)
    prepared = await prepare_function(invocation, Ask.IF_MISSING)
    workspace = prepared.workspace
    arguments = invocation.arguments
    budget = DEFAULT_BUDGET if arguments.budget is None else arguments.budget
    request = OptimizeRequest(call=prepared.call, budget=budget, embedding=arguments.embed or "auto")

    optimized = await invocation.run("Optimizing", lambda: optimize(workspace, request), Needs.MACHINE)
    optimization = optimized.optimization
    writer = prepared.result_writer(invocation, Producer.OPTIMIZE, workspace.file)
    is_on_synthetic_weights = StandIn.WEIGHTS in optimization.synthetic
    caveat = " (checked on synthetic weights only)" if is_on_synthetic_weights else ""
    ops_by_line = _ops_by_line(workspace.file)
    for line, sites in _choices_by_line(optimization.dispatches).items():
        if op := ops_by_line.get(line):
            text = "; ".join(dict.fromkeys(map(choice_text, sites)))
            message = Message(OPTIMIZATION, f"in the optimised module, {text}{caveat}", hint=choice_hint(sites))
            writer.add(op.start, {Reach.PROGRAM: message})
    await writer.commit(is_of_whole_chunk=True, outcome=optimization)

    table = "".join(f"{line}\n" for line in optimization_lines(optimization))
    files = {**optimized.files(f"{stem_of(invocation)}.vmfb"), _TABLE_FILE: table.encode(), **optimized.build_files}
    paths = write_files(invocation, files, "optimized")
    show_file(invocation.server, paths[list(files).index(_TABLE_FILE)])
    sentences = [headline(optimization), *accuracy(optimization.checks), *notes(optimization), f"Wrote {paths[0]}."]
    if is_on_synthetic_weights:
        sentences.insert(0, "Checked on synthetic weights only.")  # An editor may show only a message's start.
    kind = types.MessageType.Warning if is_on_synthetic_weights else types.MessageType.Info
    invocation.server.tell(" ".join(sentences), kind)
    return Answer(optimization, written_files(paths))


def _ops_by_line(file: Source) -> dict[int, Op]:
    """Returns the ops that a choice may be about. Other flags form other dispatches of an input program's ops."""
    program = file.program
    if not file.is_input_program:
        return {site.op.line: site.op for site in program.sites}
    ops = [op for function in program.functions for op in function.walk()]
    return {op.line: op for op in reversed(ops)}


def _choices_by_line(sites: Sequence[SiteChoice]) -> dict[int, list[SiteChoice]]:
    by_line: dict[int, list[SiteChoice]] = {}
    for site in sites:
        by_line.setdefault(site.line, []).append(site)
    return by_line
