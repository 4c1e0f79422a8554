"""Writes the host code that a dumped executable or benchmark lacks: a function from its operands to its results."""

from collections.abc import Mapping, Sequence

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.commands import Dispatch
from dispatchlens_analyses.host.dry_runs import executions
from dispatchlens_analyses.host.lone_exports import without_site
from dispatchlens_analyses.model.dispatchables import dispatchables
from dispatchlens_analyses.model.executables import Export, exports_of
from dispatchlens_analyses.model.program import Program, program_of
from dispatchlens_analyses.rewrites.edits import applied, insertion
from dispatchlens_analyses.rewrites.hosting import hosted_path
from dispatchlens_analyses.rewrites.mlir_text import Spelling, block, spelling_of
from dispatchlens_analyses.rewrites.reproducers import BUFFER_VIEW, pieces_of, reproducer_function
from dispatchlens_analyses.rewrites.site_text import export_of
from dispatchlens_analyses.rewrites.standalone import standalone_module
from dispatchlens_grammar.document import Document
from dispatchlens_grammar.origins import without_locations
from dispatchlens_grammar.tree import Op

_FUNCTION = "main"


def with_caller(program: Program, shapes: Sequence[Sequence[int]], quoted_path: str) -> bytes:
    """Returns a module whose `@main` takes the tensors that each kernel reads, and returns those that it writes.

    Its locations are places in the file of `quoted_path`, where a site is at its export or at the benchmark's site.
    `shapes` give an export its dynamic sizes. Raises `ProgramError` if a kernel cannot be called.
    """
    dispatches = _dispatches(program, shapes)
    if not dispatches:
        raise ProgramError("this file has no export to call")
    spelling = spelling_of(program)
    names = [_FUNCTION] if len(dispatches) == 1 else [f"kernel{number}" for number in range(len(dispatches))]
    functions = [reproducer_function(name, dispatch, spelling) for name, dispatch in zip(names, dispatches)]
    if len(dispatches) > 1:
        functions.append(_call_of_each(names, dispatches, spelling))
    exports = list(map(export_of, dispatches))
    module = without_locations(standalone_module(program, (), exports, "".join(functions)))
    callers = {name: dispatch.op for name, dispatch in zip(names, dispatches)}
    return _with_locations(module, exports, callers, quoted_path)


def _with_locations(module: bytes, exports: Sequence[Export], callers: Mapping[str, Op], quoted_path: str) -> bytes:
    """Gives the copied kernels' ops the places of their originals, and each calling function that of its site."""
    program = program_of(Document(module).chunks[0])
    copies = {tuple(export.path): export.function for op in program.executables for export in exports_of(op)}
    pairs = [(site, program.entry_point(name)) for name, site in callers.items()]
    for export in dict.fromkeys(exports):
        if export.function and (copy := copies.get(tuple(hosted_path(export)))):
            pairs += zip(export.function.walk(), copy.walk())
    return applied(module, (insertion(op.end, f" {_location(own, quoted_path)}".encode()) for own, op in pairs))


def _dispatches(program: Program, shapes: Sequence[Sequence[int]]) -> list[Dispatch]:
    if program.sites:
        return [dispatch for site in program.sites for dispatch in executions(program, site, None)[1][:1]]
    exports = [export for _, _, export in dispatchables(program) if export]
    return [without_site(export, shapes if len(exports) == 1 else ()) for export in exports]


def _location(op: Op, quoted_path: str) -> str:
    line, column = op.anchor.chunk.document.lines.position(op.name_span.start, "utf-8")
    return f"loc({quoted_path}:{line + 1}:{column + 1})"


def _call_of_each(names: Sequence[str], dispatches: Sequence[Dispatch], spelling: Spelling) -> str:
    def types(values: Sequence[str]) -> str:
        return ", ".join([BUFFER_VIEW] * len(values))

    arguments: list[str] = []
    results: list[str] = []
    calls = []
    for name, dispatch in zip(names, dispatches):
        pieces = pieces_of(dispatch)
        inputs = [f"%{name}_input{number}" for number in range(len(pieces.inputs))]
        outputs = [f"%{name}_output{number}" for number in range(len(pieces.outputs))]
        call = f"util.call @{name}({', '.join(inputs)}) : ({types(inputs)}) -> ({types(outputs)})"
        calls.append(f"{', '.join(outputs)} = {call}" if outputs else call)
        arguments += inputs
        results += outputs
    declared = ", ".join(f"{argument}: {BUFFER_VIEW}" for argument in arguments)
    opening = f"{spelling.function} public @{_FUNCTION}({declared}) -> ({types(results)}) attributes {{iree.abi.stub}}"
    returned = f" {', '.join(results)} : {types(results)}" if results else ""
    return block(opening, [*calls, spelling.function_return + returned]) + "\n"
