"""Definition, references, highlights and rename."""

import re
from pathlib import Path

from lsprotocol import types
from pygls.exceptions import JsonRpcException

from dispatchlens.lsp.documents import OpenDocument, program_at
from dispatchlens.lsp.hints import compiled_sites
from dispatchlens.lsp.server import REQUEST_FAILED, server
from dispatchlens.lsp.targets import Span, Target, export_of, member_of, target_at, uses_of
from dispatchlens.workspace.origins import origins_in
from dispatchlens_grammar.names import Definition, names_of
from dispatchlens_grammar.scanning.scanner import ALIAS
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.patterns import LOCATION, quote, symbol_text

_LOCATION = re.compile(LOCATION.encode())
_NEW_NAMES = {
    "%": r"\d+|[A-Za-z_$.-][\w$.-]*",
    "^": r"\d+|[A-Za-z_$.-][\w$.-]*",
    "#": r"[A-Za-z_][\w$-]*",
    "!": r"[A-Za-z_][\w$-]*",
}


def _in_source_files(document: OpenDocument, offset: int) -> list[types.Location]:
    """For a cursor inside `loc(...)`: the files that it names, as far as they exist."""
    op = document.op_at(offset)
    pieces = ((start, found) for start, text in (op.own_segments() if op else ()) for found in _LOCATION.finditer(text))
    text = next((found[0] for start, found in pieces if start + found.start() <= offset <= start + found.end()), None)
    folders = [folder for folder in (document.path and document.path.parent, server.root) if folder] or [Path.cwd()]
    locations = []
    for origin in origins_in(text.decode("latin-1"), op) if op and text else ():
        try:
            path = next((folder / origin.file for folder in folders if (folder / origin.file).is_file()), None)
        except (OSError, ValueError):
            continue
        position = types.Position(max(origin.line - 1, 0), max(origin.column - 1, 0))
        locations += [types.Location(path.absolute().as_uri(), types.Range(position, position))] if path else []
    return locations


@server.about_document(types.TEXT_DOCUMENT_DEFINITION)
def definition(document: OpenDocument, params: types.DefinitionParams) -> list[types.Location] | None:
    """From an export's own name it goes on to the kernel, and from an op of an input program to its sites."""
    offset = document.offset(params.position)
    if outside := _in_source_files(document, offset):
        return outside
    target = target_at(document, offset)
    if target is None:
        return implementation(document, params)
    export = (
        export_of(target.definition) if isinstance(target.definition, Op) and target.span == target.defined_at else None
    )
    return [document.location(export.function.symbol_span if export and export.function else target.defined_at)]


@server.about_document(types.TEXT_DOCUMENT_IMPLEMENTATION)
def implementation(
    document: OpenDocument, params: types.DefinitionParams | types.ImplementationParams
) -> list[types.Location] | None:
    op = document.op_at(document.offset(params.position))
    if op and document.phase_file and (sites := compiled_sites(document).get(op.start)):
        positions = (types.Position(site.op.line - 1, 0) for site in sites)
        return [types.Location(document.phase_file.as_uri(), types.Range(each, each)) for each in positions]
    site = op and program_at(op).site_of(op)
    exports = program_at(op).exports_at(site) if op and site else [export_of(op)] if op else []
    return [document.location(each.function.symbol_span) for each in exports if each and each.function] or None


@server.about_document(types.TEXT_DOCUMENT_REFERENCES)
def references(document: OpenDocument, params: types.ReferenceParams) -> list[types.Location] | None:
    """Those of a kernel are the sites of its export."""
    target = target_at(document, document.offset(params.position))
    if target is None:
        return None
    spans = [span for each in _namesakes(target) for span in uses_of(document, each)]
    return [
        document.location(span) for span in ([target.defined_at] if params.context.include_declaration else []) + spans
    ]


@server.about_document(types.TEXT_DOCUMENT_DOCUMENT_HIGHLIGHT)
def highlights(document: OpenDocument, params: types.DocumentHighlightParams) -> list[types.DocumentHighlight] | None:
    target, kinds = target_at(document, document.offset(params.position)), types.DocumentHighlightKind
    if target is None:
        return None
    uses = [types.DocumentHighlight(document.range(*span), kinds.Read) for span in uses_of(document, target.definition)]
    return [types.DocumentHighlight(document.range(*target.defined_at), kinds.Write), *uses]


def _namesakes(target: Target) -> list[Definition | Op]:
    """An export finds its kernel by name, so the two have one name."""
    export = export_of(target.definition) if isinstance(target.definition, Op) else None
    return (
        [export.op, export.function]
        if export and export.op and export.function and export.function.symbol == export.name
        else [target.definition]
    )


@server.about_document(types.TEXT_DOCUMENT_PREPARE_RENAME)
def prepare_rename(document: OpenDocument, params: types.PrepareRenameParams) -> types.Range | None:
    target = target_at(document, document.offset(params.position))
    return target and document.range(*target.span)


def _is_taken(found: Definition | Op, name: str) -> bool:
    if isinstance(found, Definition):
        return any(
            each.definition.name == name
            for each in names_of(member_of(found.op)).occurrences
            if each.definition is not found
        )
    table = found.anchor.chunk.aliases if found.kind == ALIAS else found.anchor.chunk.symbols(found.parent)
    return table.get(name, found) is not found


@server.about_document(types.TEXT_DOCUMENT_RENAME, types.RenameOptions(prepare_provider=True))
def rename(document: OpenDocument, params: types.RenameParams) -> types.WorkspaceEdit | None:
    target = target_at(document, document.offset(params.position))
    if target is None:
        return None
    sigil = chr(document.document.text[target.defined_at[0]]).replace('"', "@")
    bare = params.new_name.strip().removeprefix(sigil)
    bare = bare.removeprefix('"').removesuffix('"') if sigil == "@" else bare
    if not re.fullmatch(_NEW_NAMES.get(sigil, ".+"), bare, re.ASCII):
        raise JsonRpcException(f"'{params.new_name}' is not a valid name here", REQUEST_FAILED)
    spans: set[Span] = set()
    for found in _namesakes(target):
        if _is_taken(found, bare if sigil == "@" else sigil + bare):
            raise JsonRpcException(f"{sigil}{bare} is already defined", REQUEST_FAILED)
        spans.update([Target(target.span, found).defined_at, *uses_of(document, found)])

    def spelled(span: Span) -> str:
        return (
            sigil + bare
            if sigil != "@"
            else quote(bare)
            if document.document.text[span[0]] == ord('"')
            else symbol_text(bare)
        )

    return types.WorkspaceEdit(
        {document.uri: [types.TextEdit(document.range(*span), spelled(span)) for span in sorted(spans)]}
    )
