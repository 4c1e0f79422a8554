"""Going to a definition or an implementation, and finding references."""

import re
from collections.abc import Sequence
from pathlib import Path

import msgspec
from lsprotocol import types

from dispatchlens.errors import Error
from dispatchlens.lsp.commands.invocation import Invocation
from dispatchlens.lsp.commands.writing import written_phase
from dispatchlens.lsp.features.offers import arguments_for
from dispatchlens.lsp.features.targets import definition_span, export_of, namesakes, target_at, uses_of
from dispatchlens.lsp.server import LensServer, response_error
from dispatchlens.lsp.snapshots import Snapshot, program_at
from dispatchlens_analyses.model.executables import Export
from dispatchlens_grammar.origins import origins_in
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.patterns import LOCATION

_LOCATION = re.compile(LOCATION.encode())


def register(server: LensServer) -> None:
    server.on_query(types.TEXT_DOCUMENT_DEFINITION, _definition)
    server.on(types.TEXT_DOCUMENT_IMPLEMENTATION, _go_to_implementation)
    server.on_query(types.TEXT_DOCUMENT_REFERENCES, _references)
    server.on_query(types.TEXT_DOCUMENT_DOCUMENT_HIGHLIGHT, _highlights)


def _definition(snapshot: Snapshot, params: types.DefinitionParams) -> list[types.Location] | None:
    """Returns where a name is defined, or the source files that a `loc(...)` names.

    From an export's own name it goes on to the kernel. Away from any name it goes to the implementation.
    """
    offset = snapshot.offset(params.position)
    if locations := _source_file_locations(snapshot, offset):
        return locations
    target = target_at(snapshot, offset)
    if target is None:
        return _implementation(snapshot, params)
    span = definition_span(target.definition)
    export = export_of(target.definition)
    if target.span == span and export and export.function:
        span = export.function.symbol_span
    return [snapshot.location(span)]


async def _go_to_implementation(server: LensServer, params: types.ImplementationParams) -> list[types.Location] | None:
    """Compiles an input program first. Going to a definition never does, since editors request that on a mere hover."""
    document = server.documents.get(params.text_document.uri)
    if document is None:
        return None

    def needs_compiling(snapshot: Snapshot) -> bool:
        is_written = snapshot.compiled and snapshot.compiled_path and snapshot.compiled_path.exists()
        return not is_written and snapshot.is_input_program(snapshot.content.chunk_at(snapshot.offset(params.position)))

    if await document.query(needs_compiling):
        arguments = arguments_for(document.uri, types.Range(params.position, params.position))
        invocation = Invocation(server, types.ExecuteCommandParams("openPhase", [msgspec.to_builtins(arguments)]))
        try:
            await written_phase(invocation)
        except Error as error:
            raise response_error(error) from None
        finally:
            invocation.access.close()
        server.refresh_views(document)
    return await document.query(lambda snapshot: _implementation(snapshot, params))


def _implementation(
    snapshot: Snapshot, params: types.DefinitionParams | types.ImplementationParams
) -> list[types.Location] | None:
    """Returns the kernels of a site or an export, or the sites of an input program's op in the opened stream phase."""
    op = snapshot.op_at(snapshot.offset(params.position))
    if op is None:
        return None
    if snapshot.compiled_path and (sites := snapshot.compiled_sites().get(op.start)):
        return [_location_in_file(snapshot.compiled_path, site.op.line, column=1) for site in sites]
    kernels = [export.function for export in _exports_behind(op) if export.function]
    return [snapshot.location(kernel.symbol_span) for kernel in kernels] or None


def _exports_behind(op: Op) -> Sequence[Export]:
    """Returns the exports that a site may dispatch, or the export that an op declares or is the kernel of."""
    program = program_at(op)
    if site := program.site_of(op):
        return program.exports_at(site)
    export = export_of(op)
    return [export] if export else []


def _references(snapshot: Snapshot, params: types.ReferenceParams) -> list[types.Location] | None:
    """Returns the uses of a name. Those of a kernel include the sites of its export."""
    target = target_at(snapshot, snapshot.offset(params.position))
    if target is None:
        return None
    spans = [definition_span(target.definition)] if params.context.include_declaration else []
    for named in namesakes(target.definition):
        spans += uses_of(snapshot, named)
    return [snapshot.location(span) for span in spans]


def _highlights(snapshot: Snapshot, params: types.DocumentHighlightParams) -> list[types.DocumentHighlight] | None:
    target = target_at(snapshot, snapshot.offset(params.position))
    if target is None:
        return None
    definition_range = snapshot.range(*definition_span(target.definition))
    highlights = [types.DocumentHighlight(definition_range, types.DocumentHighlightKind.Write)]
    for span in uses_of(snapshot, target.definition):
        highlights.append(types.DocumentHighlight(snapshot.range(*span), types.DocumentHighlightKind.Read))
    return highlights


def _source_file_locations(snapshot: Snapshot, offset: int) -> list[types.Location]:
    """Returns the places that the `loc(...)` under the cursor names, as far as their files exist."""
    op = snapshot.op_at(offset)
    if op is None:
        return []
    location_text = _location_text_at(op, offset)
    if location_text is None:
        return []
    folders = list(filter(None, (snapshot.path and snapshot.path.parent, snapshot.root))) or [Path.cwd()]
    locations = []
    for origin in origins_in(location_text, op):
        if path := _existing_file(origin.file, folders):
            locations.append(_location_in_file(path, origin.line, origin.column))
    return locations


def _location_text_at(op: Op, offset: int) -> str | None:
    for segment_start, segment in op.own_segments():
        for match in _LOCATION.finditer(segment):
            if match.start() <= offset - segment_start <= match.end():
                return match[0].decode("latin-1")
    return None


def _existing_file(name: str, folders: Sequence[Path]) -> Path | None:
    for folder in folders:
        path = folder / name
        try:
            if path.is_file():
                return path
        except OSError:  # The name is too long for a path, or its folder may not be read.
            return None
    return None


def _location_in_file(path: Path, line: int, column: int) -> types.Location:
    """Returns the location of a line and column that count from 1. MLIR writes 0 for one that it does not know."""
    position = types.Position(max(line - 1, 0), max(column - 1, 0))
    return types.Location(path.absolute().as_uri(), types.Range(position, position))
