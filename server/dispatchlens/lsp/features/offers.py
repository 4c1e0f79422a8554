"""The commands that both a code lens and a code action offer, and the ops that get a lens."""

from collections.abc import Iterator

import msgspec
from lsprotocol import types

from dispatchlens.lsp.messages import COMMAND_PREFIX, CommandArguments, Range
from dispatchlens.lsp.snapshots import Snapshot, program_at
from dispatchlens.operations.optimize import OPTIMIZABLE_PHASES
from dispatchlens_analyses.model.executables import is_executable
from dispatchlens_analyses.model.kernel_histories import has_kernel
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.model.sites import sites_in
from dispatchlens_grammar.tree import Chunk, Op

SUBMISSIONS = ("stream.cmd.execute", "stream.async.execute", "flow.ex.stream.fragment")


def offer(title: str, name: str, arguments: CommandArguments) -> types.Command:
    """Returns what an editor needs to show one of our commands and to send it back."""
    return types.Command(title=title, command=COMMAND_PREFIX + name, arguments=[msgspec.to_builtins(arguments)])


def arguments_for(uri: str, lsp_range: types.Range) -> CommandArguments:
    """Returns the arguments of a command that is about a range."""
    return CommandArguments(uri=uri, range=msgspec.convert(lsp_range, Range, from_attributes=True))


def arguments_at(snapshot: Snapshot, op: Op) -> CommandArguments:
    """Returns the arguments of a command that is about the chunk or function of an op, and not the sites in it."""
    return arguments_for(snapshot.uri, snapshot.range(op.start, op.start))


def run_offers(snapshot: Snapshot, op: Op) -> list[types.Command]:
    """Returns the commands that run or benchmark an op, or for a module open its report."""
    program = program_at(op)
    if snapshot.is_site(op):
        site = arguments_for(snapshot.uri, snapshot.range(op.start, op.end))
        return [offer("Run dispatch", "profile", site), offer("Generate benchmark", "generateBenchmark", site)]
    if is_executable(op) or op.name in SUBMISSIONS:
        its_sites = arguments_for(snapshot.uri, snapshot.range(op.start, op.end))
        return [
            offer("Run its dispatches", "profile", its_sites),
            offer("Generate benchmarks", "generateBenchmark", its_sites),
        ]
    if _can_be_timed(program, op):
        whole_call = msgspec.structs.replace(arguments_at(snapshot, op), function=op.symbol, all=True)
        offers = [offer("Run function", "profile", whole_call)]
        return [*offers, offer("Optimize", "optimize", whole_call)] if can_be_optimized(program) else offers
    if op.name == "builtin.module":
        return [offer("Open report", "report", arguments_at(snapshot, op))]
    return []


def dump_offers(snapshot: Snapshot, chunk: Chunk) -> list[types.Command]:
    """Returns the commands for a dump of a pass log, if that has a kernel in code generation."""
    if chunk.title is None or len(snapshot.content.chunks) < 2 or not has_kernel(chunk):
        return []
    below_header = arguments_for(snapshot.uri, snapshot.range(chunk.start + 1, chunk.start + 1))
    return [offer("Run this dump", "runDump", below_header), offer("Find the pass", "bisect", below_header)]


def can_be_optimized(program: Program) -> bool:
    """Returns whether IREE has yet to generate a program's kernels."""
    return program.phase in OPTIMIZABLE_PHASES


def ops_with_totals(program: Program) -> Iterator[Op]:
    """Yields the module, its executables, and the functions and submissions that dispatch something."""
    if not program.sites and not program.executables:
        return
    if program.chunk.module:
        yield program.chunk.module
    yield from program.executables
    for function in program.functions:
        if function.regions and _has_dispatches(program, function):
            yield function
            yield from _submissions_with_sites(function)


def _can_be_timed(program: Program, op: Op) -> bool:
    """Returns whether an op is an entry point that has dispatches, or may have once IREE has compiled it."""
    return op in program.entry_points and (_has_dispatches(program, op) or not program.executables)


def _has_dispatches(program: Program, function: Op) -> bool:
    return any(sites_in(callee) for callee in program.reachable(function))


def _submissions_with_sites(function: Op) -> list[Op]:
    submissions: list[Op] = []
    for site_op in sites_in(function):
        submissions += (ancestor for ancestor in site_op.ancestors() if ancestor.name in SUBMISSIONS)
    return list(dict.fromkeys(submissions))
