"""The features that read a document and run nothing: navigation, renaming, outline, completion and diagnostics."""

import pytest
from lsprotocol import types
from pygls.exceptions import JsonRpcException

from tests.programs import LAYERS
from tests.support import EXAMPLES, IREE, compiled, reprinted
from tests.wire import Wire, span

pytestmark = pytest.mark.asyncio(loop_scope="module")

NAN = (EXAMPLES / "hidden_nan.stream.mlir").read_text()
EXPORT = "@main_dispatch_1_reduction_16x32_f32"
BRANCHES = """#same = affine_map<(i) -> (i)>
func.func @twice(%x: index) -> index {
  %seven = arith.constant {note = "😀 é"} 7 : index  %sum = arith.addi %x, %seven : index
  %mapped = affine.apply #same(%sum)
  cf.br ^next(%mapped : index)
^next(%y: index):
  return %y : index
}
func.func @main(%x: index) -> index {
  %result = call @twice(%x) : (index) -> index
  return %result : index
}
"""


async def definition_at(client, buffer, position):
    (location,) = await client.text_document_definition_async(types.DefinitionParams(buffer.id, position))
    return location


async def only_caller_of(client, item):
    (call,) = await client.call_hierarchy_incoming_calls_async(types.CallHierarchyIncomingCallsParams(item))
    return call


async def outline_names(client, buffer):
    outline = await client.text_document_document_symbol_async(types.DocumentSymbolParams(buffer.id))
    return [symbol.name for symbol in outline]


@pytest.mark.parametrize(("use", "nth"), [("%seven", 1), ("%x", 1), ("#same", 1), ("@twice", 1), ("%y", 1)])
async def test_definition(client, edit, use, nth):
    buffer = edit(BRANCHES)
    definition = await definition_at(client, buffer, buffer.at(use, nth, 1))
    assert definition.range.start == buffer.at(use)
    assert buffer.text_in(definition.range) == use


async def test_references_stay_in_their_function(client, edit):
    buffer = edit(BRANCHES)
    params = types.ReferenceParams(types.ReferenceContext(include_declaration=True), buffer.id, buffer.at("%x", 3))
    references = await client.text_document_references_async(params)
    assert [reference.range.start for reference in references] == [buffer.at("%x", 2), buffer.at("%x", 3)]


async def test_highlights_start_with_the_definition(client, edit):
    buffer = edit(BRANCHES)
    params = types.DocumentHighlightParams(buffer.id, buffer.at("^next"))
    highlights = await client.text_document_document_highlight_async(params)
    assert [highlight.range.start for highlight in highlights] == [buffer.at("^next", 1), buffer.at("^next")]


@pytest.mark.parametrize(
    ("text", "old", "new"),
    [
        (BRANCHES, "%seven", "%lucky"),
        (BRANCHES, "^next", "^end"),
        (BRANCHES, "#same", "#identity"),
        (BRANCHES, "@twice", '@"two times"'),
        (NAN, EXPORT, "@normalise"),
    ],
    ids=lambda value: value[:8],
)
async def test_rename_changes_every_use_and_iree_still_reads_it(client, edit, text, old, new):
    buffer = edit(text)
    change = await client.text_document_rename_async(types.RenameParams(buffer.id, buffer.at(old, 0, 1), new))
    buffer.apply(change.changes[buffer.uri])
    assert buffer.text == text.replace(old, new)
    assert reprinted(buffer.text)


@pytest.mark.parametrize(("name", "reason"), [("%sum", "already defined"), ("%no good", "not a valid name")])
async def test_rename_refuses(client, edit, name, reason):
    buffer = edit(BRANCHES)
    with pytest.raises(JsonRpcException, match=reason):
        await client.text_document_rename_async(types.RenameParams(buffer.id, buffer.at("%seven"), name))


async def test_from_a_site_to_its_kernel_and_back(client, edit):
    buffer = edit(NAN)
    export = buffer.at(EXPORT, 0)
    kernel = buffer.at(EXPORT, 1)
    site = buffer.at(EXPORT, 2)
    for origin, destination in ((site, export), (export, kernel)):
        inside_name = types.Position(origin.line, origin.character + 2)
        definition = await definition_at(client, buffer, inside_name)
        assert definition.range.start == destination

    params = types.CallHierarchyPrepareParams(buffer.id, kernel)
    (kernel_item,) = await client.text_document_prepare_call_hierarchy_async(params)
    export_call = await only_caller_of(client, kernel_item)
    site_call = await only_caller_of(client, export_call.from_)
    assert site_call.from_.name == "main"
    assert site_call.from_ranges[0].start == site

    callees = await client.call_hierarchy_outgoing_calls_async(types.CallHierarchyOutgoingCallsParams(site_call.from_))
    assert len(callees) == 3
    assert callees[1].to.selection_range.start == export


async def test_a_location_leads_to_the_source_file(client, edit, tmp_path):
    (tmp_path / "model.py").write_text("")
    buffer = edit('%0 = arith.constant 1 : i32 loc(#here)\n#here = loc("model.py":12:5)\n')
    origin = await definition_at(client, buffer, buffer.at("#here"))
    assert origin.uri == (tmp_path / "model.py").as_uri()
    assert origin.range.start == types.Position(11, 4)


async def test_the_outline_lists_the_members_of_the_module(client, edit):
    names = await outline_names(client, edit(NAN))
    assert names == ["__device_0", "main_dispatch_0", "main_dispatch_1", "main_dispatch_2", "main"]


async def test_a_search_for_symbols_may_skip_letters(client, edit):
    edit(NAN)
    matches = await client.workspace_symbol_async(types.WorkspaceSymbolParams("1reduc"))
    assert {symbol.name for symbol in matches} == {EXPORT.removeprefix("@")}


async def test_a_fold_leaves_the_closing_brace_visible(client, edit):
    buffer = edit(NAN)
    folds = await client.text_document_folding_range_async(types.FoldingRangeParams(buffer.id))
    first_line = buffer.at("stream.executable private").line
    closing_line = buffer.at("stream.executable private", 1).line - 1
    assert (first_line, closing_line - 1) in [(fold.start_line, fold.end_line) for fold in folds]


async def test_a_pass_log_has_an_entry_for_each_dump(client, edit):
    titles = ["IR Dump After Inliner (inline)", "IR Dump After CSE (cse)"]
    buffer = edit("".join(f"// -----// {title} //----- //\n{compiled(LAYERS, 'flow')}\n" for title in titles))
    assert await outline_names(client, buffer) == titles
    assert len(await buffer.hints()) == 6


@pytest.mark.parametrize(
    ("typed", "offered", "withheld"),
    [
        ("%new = arith.addi %", {"%x", "%seven", "%sum"}, {"%mapped", "%result"}),
        ("%new = call @", {"@twice", "@main"}, set()),
        ("%new = linalg.", {"linalg.matmul"}, {"%x"}),
    ],
)
async def test_completion(client, edit, typed, offered, withheld):
    buffer = edit(BRANCHES.replace("  %mapped =", f"  {typed}\n  %mapped ="))
    cursor = buffer.at(typed, shift=len(typed))
    completions = await client.text_document_completion_async(types.CompletionParams(buffer.id, cursor))
    labels = {item.label for item in completions.items}
    assert offered <= labels
    assert withheld.isdisjoint(labels)


async def test_hovers_on_names(edit):
    buffer = edit(BRANCHES)
    assert "%seven : index = 7" in await buffer.hover("%seven", 1)
    assert "#same = affine_map<(i) -> (i)>" in await buffer.hover("#same", 1)


async def test_semantic_tokens_cover_whole_words(client, edit):
    buffer = edit(BRANCHES)
    line = buffer.at("%seven").line
    params = types.SemanticTokensRangeParams(buffer.id, buffer.line("%seven"))
    tokens = await client.text_document_semantic_tokens_range_async(params)
    column_steps = tokens.data[1::5]
    lengths = tokens.data[2::5]
    words = []
    column = 0
    for step, length in zip(column_steps, lengths, strict=True):
        column += step
        words.append(buffer.text_in(types.Range(types.Position(line, column), types.Position(line, column + length))))
    assert words[:7] == ["%seven", "arith.constant", '"😀 é"', "7", "index", "%sum", "arith.addi"]


async def test_a_slip_leaves_the_other_hints_and_mends_with_the_text(edit):
    buffer = edit(NAN)
    before = await buffer.hints()
    buffer.replace("math.exp %9 : f32", "math.exp (%9 : f32")
    (error,) = await buffer.diagnostics(bool)
    assert error.range.start.line == buffer.at("math.exp").line
    assert list((await buffer.hints()).values())[-2:] == list(before.values())[-2:]
    buffer.replace("(%9", "%9")
    await buffer.diagnostics(lambda diagnostics: not diagnostics)
    assert await buffer.hints() == before


async def test_irees_verifier_speaks_on_save(client, edit):
    text = 'func.func @f(%x: f32) -> i32 {\n  %a = arith.constant {n = "😀"} 1 : i32  %y = arith.extsi %a : i32 to i8\n  return %a : i32\n}\n'
    buffer = edit(text)
    assert await buffer.diagnostics() == []
    client.text_document_did_save(types.DidSaveTextDocumentParams(buffer.id))
    (error,) = await buffer.coded("iree", 1)
    assert buffer.text_in(error.range) == "arith.extsi"
    with pytest.raises(Exception, match=error.message[:30]):
        IREE.run("iree-opt", "-", stdin=text.encode())


@pytest.mark.parametrize(("encoding", "codec", "unit_bytes"), [("utf-8", "utf-8", 1), ("utf-32", "utf-32-le", 4)])
async def test_the_other_position_encodings(tmp_path, encoding, codec, unit_bytes):
    line = BRANCHES.split("\n")[2]
    column = len(line[: line.index("%sum")].encode(codec)) // unit_bytes
    with Wire() as wire:
        offer = {"general": {"positionEncodings": [encoding, "utf-16"]}}
        assert wire.request("initialize", capabilities=offer)["capabilities"]["positionEncoding"] == encoding
        uri = wire.open(tmp_path / "a.mlir", BRANCHES)
        (definition,) = wire.ask("definition", uri, position={"line": 3, "character": 32})
        assert definition["range"] == span(2, column, 2, column + 4)
