"""Puts a dump of a pass log back into its program.

Most dumps hold one kernel's function, or one executable. Only its name ties it to the program, which the last dump of
the whole module has. Nothing is copied, so every op stays at its place in the log.
"""

from collections.abc import Iterator
from dataclasses import replace

from dispatchlens_analyses.model.codegen import DISPATCH_CONFIG, configured_function
from dispatchlens_analyses.model.executables import EXECUTABLES, VARIANT, Export, exports_of, is_target_code
from dispatchlens_analyses.model.program import Program, program_of
from dispatchlens_grammar.document import Document
from dispatchlens_grammar.memoizing import memoized
from dispatchlens_grammar.tree import Chunk, Op

_FUNCTIONS = ("func.func", "llvm.func", "spirv.func")
_CONTAINERS = (*EXECUTABLES, VARIANT, "builtin.module", "spirv.module")


@memoized
def program_to_run(dump: Chunk) -> Program:
    """Returns the program as it is at a dump. For anything but a dump that lacks a part, that is `program_of`."""
    program = program_of(dump)
    if dump.title is None or dump.complaint or dump.problems:
        return program
    if program.sites:
        replacements = _finished_kernels(program)
        return Program(dump, replacements) if replacements else program
    names = {name for op in _kernel_parts(dump) if (name := _kernel_name(op))}
    for host in map(program_of, _dumps_that_mention(names, dump)):
        exports = [export for export in _exports(host) if _kernel_name(export.function) in names]
        if host.sites and exports:
            return Program(
                host.chunk, _finished_kernels(host, dump) | {each: export_as_of(dump, each) for each in exports}
            )
    return program


def exports_in(dump: Chunk) -> list[Export]:
    """Returns the exports whose kernels a dump holds, as they are there. They may already be in the LLVM dialect."""
    program = program_to_run(dump)
    held = (program.replacements.get(export, export) for export in _exports(program))
    return [each for each in held if any(op and op.anchor.chunk is dump for op in (each.function, each.config))]


def _exports(program: Program) -> list[Export]:
    return [export for executable in program.executables for export in exports_of(executable)]


def _kernel_parts(dump: Chunk) -> Iterator[Op]:
    """Yields the members of a dump, and those of its executables."""
    pending = list(reversed(dump.members))
    while pending:
        op = pending.pop()
        yield op
        if op.name in _CONTAINERS:
            pending += reversed(op.children())


def _kernel_name(op: Op | None) -> str | None:
    """Returns the name of the function that an op is, or configures."""
    if op is None:
        return None
    if op.name == DISPATCH_CONFIG:
        return configured_function(op)
    return op.symbol if op.name in _FUNCTIONS and op.regions else None


def _dumps_that_mention(names: set[str], last: Chunk) -> Iterator[Chunk]:
    """Yields dumps from `last` back to the first. A log has thousands, and the others are not even scanned."""
    document = last.document
    assert isinstance(document, Document)
    spellings = [name.encode("latin-1") for name in names]
    for dump in document.chunks[document.chunks.index(last) :: -1]:
        if any(document.text.find(name, dump.start, dump.end) >= 0 for name in spellings) and not dump.problems:
            yield dump


def export_as_of(dump: Chunk, export: Export) -> Export:
    """Returns an export with the latest version of each of its parts, up to a dump."""
    name = _kernel_name(export.function) or export.name
    function = config = export_op = None
    neighbours: list[Op] = []
    for earlier in _dumps_that_mention({name}, dump):
        for op in _kernel_parts(earlier):
            if op.name == "hal.executable.export" and op.symbol == export.name:
                export_op = export_op or op
            elif _kernel_name(op) == name and op.name == DISPATCH_CONFIG:
                config = config or op
            elif _kernel_name(op) == name:
                function = function or op
                neighbours = neighbours or (op.parent.children() if op.parent else [])
        if export_op or earlier is export.executable.anchor.chunk:
            break
    parts = (*filter(None, (function, config)), *neighbours)
    return replace(export, op=export_op or export.op, dumped_parts=parts)


def _finished_kernels(program: Program, dump: Chunk | None = None) -> dict[Export, Export]:
    """Returns an earlier version of each kernel that IREE had translated before the pass of a dump began.

    IREE generates one executable after the other. A kernel that the pass itself translated stays as it is, so that the
    dump is refused and does not seem to run.
    """
    exports = _exports(program)
    finished = [export for export in exports if export.function and is_target_code(export.function)]
    if dump is None and len(finished) == len(exports):
        return {}
    replacements = {}
    for export in finished:
        versions = _earlier_versions(export)
        previous = next(versions, None)
        if dump or (previous and previous.executable.source == export.executable.source):
            usable = (
                each for each in versions if each.function and not (is_target_code(each.function) or each.is_stepped)
            )
            if earlier := next(usable, None):
                replacements[export] = earlier
    return replacements


def _earlier_versions(export: Export) -> Iterator[Export]:
    own_dump = export.executable.anchor.chunk
    for dump in _dumps_that_mention({export.name}, own_dump):
        if dump is not own_dump:
            yield from (each for each in _exports(program_of(dump)) if each.path == export.path)
