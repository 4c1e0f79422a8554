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


@pytest.mark.parametrize(("use", "nth"), [("%seven", 1), ("%x", 1), ("#same", 1), ("@twice", 1), ("%y", 1)])
async def test_definition(client, edit, use, nth):
    buffer = edit(BRANCHES)
    (found,) = await client.text_document_definition_async(types.DefinitionParams(buffer.id, buffer.at(use, nth, 1)))
    assert (found.range.start, buffer.text_in(found.range)) == (buffer.at(use), use)


async def test_references_stay_in_their_function(client, edit):
    buffer = edit(BRANCHES)
    found = await client.text_document_references_async(
        types.ReferenceParams(types.ReferenceContext(True), buffer.id, buffer.at("%x", 3))
    )
    assert [each.range.start for each in found] == [buffer.at("%x", 2), buffer.at("%x", 3)]
    marked = await client.text_document_document_highlight_async(
        types.DocumentHighlightParams(buffer.id, buffer.at("^next"))
    )
    assert [each.range.start for each in marked] == [buffer.at("^next", 1), buffer.at("^next")]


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
    export, kernel, site = (buffer.at(EXPORT, nth) for nth in range(3))
    for start, end in ((site, export), (export, kernel)):
        inside = types.Position(start.line, start.character + 2)
        (found,) = await client.text_document_definition_async(types.DefinitionParams(buffer.id, inside))
        assert found.range.start == end
    (item,) = await client.text_document_prepare_call_hierarchy_async(
        types.CallHierarchyPrepareParams(buffer.id, kernel)
    )
    (through,) = await client.call_hierarchy_incoming_calls_async(types.CallHierarchyIncomingCallsParams(item))
    (caller,) = await client.call_hierarchy_incoming_calls_async(types.CallHierarchyIncomingCallsParams(through.from_))
    assert (caller.from_.name, caller.from_ranges[0].start) == ("main", site)
    callees = await client.call_hierarchy_outgoing_calls_async(types.CallHierarchyOutgoingCallsParams(caller.from_))
    assert len(callees) == 3 and callees[1].to.selection_range.start == export


async def test_a_location_leads_to_the_source_file(client, edit, tmp_path):
    (tmp_path / "model.py").write_text("")
    buffer = edit('%0 = arith.constant 1 : i32 loc(#here)\n#here = loc("model.py":12:5)\n')
    (found,) = await client.text_document_definition_async(types.DefinitionParams(buffer.id, buffer.at("#here")))
    assert (found.uri, found.range.start) == ((tmp_path / "model.py").as_uri(), types.Position(11, 4))


async def test_outline_symbols_and_folds(client, edit):
    buffer = edit(NAN)
    outline = await client.text_document_document_symbol_async(types.DocumentSymbolParams(buffer.id))
    assert [each.name for each in outline] == ["__device_0", *(f"main_dispatch_{n}" for n in range(3)), "main"]
    found = await client.workspace_symbol_async(types.WorkspaceSymbolParams("1reduc"))
    assert {each.name for each in found} == {EXPORT[1:]}
    folds = await client.text_document_folding_range_async(types.FoldingRangeParams(buffer.id))
    first = buffer.at("stream.executable private").line
    assert (first, buffer.at("stream.executable private", 1).line - 2) in [(f.start_line, f.end_line) for f in folds]


async def test_a_pass_log_has_an_entry_for_each_dump(client, edit):
    titles = ["IR Dump After Inliner (inline)", "IR Dump After CSE (cse)"]
    buffer = edit("".join(f"// -----// {title} //----- //\n{compiled(LAYERS, 'flow')}\n" for title in titles))
    outline = await client.text_document_document_symbol_async(types.DocumentSymbolParams(buffer.id))
    assert [each.name for each in outline] == titles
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
    found = await client.text_document_completion_async(
        types.CompletionParams(buffer.id, buffer.at(typed, 0, len(typed)))
    )
    labels = {item.label for item in found.items}
    assert offered <= labels and not withheld & labels


async def test_hovers_on_names(edit):
    buffer = edit(BRANCHES)
    assert "%seven : index = 7" in await buffer.hover("%seven", 1)
    assert "#same = affine_map<(i) -> (i)>" in await buffer.hover("#same", 1)


async def test_semantic_tokens_cover_whole_words(client, edit):
    buffer = edit(BRANCHES)
    data = (
        await client.text_document_semantic_tokens_range_async(
            types.SemanticTokensRangeParams(buffer.id, buffer.line("%seven"))
        )
    ).data
    words, column = [], 0
    for step, length in zip(data[1::5], data[2::5], strict=True):
        column += step
        words.append(buffer.text_in(types.Range(types.Position(2, column), types.Position(2, column + length))))
    assert words[:7] == ["%seven", "arith.constant", '"😀 é"', "7", "index", "%sum", "arith.addi"]


async def test_a_slip_leaves_the_other_hints_and_mends_with_the_text(edit):
    buffer = edit(NAN)
    before = await buffer.hints()
    buffer.replace("math.exp %9 : f32", "math.exp (%9 : f32")
    (error,) = await buffer.diagnostics(bool)
    assert error.range.start.line == buffer.at("math.exp").line
    assert list((await buffer.hints()).values())[-2:] == list(before.values())[-2:]
    buffer.replace("(%9", "%9")
    await buffer.diagnostics(lambda found: not found)
    assert await buffer.hints() == before


async def test_irees_verifier_speaks_on_save(client, edit):
    text = 'func.func @f(%x: f32) -> i32 {\n  %a = arith.constant {n = "😀"} 1 : i32  %y = arith.extsi %a : i32 to i8\n  return %a : i32\n}\n'
    buffer = edit(text)
    assert await buffer.diagnostics() == []
    client.text_document_did_save(types.DidSaveTextDocumentParams(buffer.id))
    (found,) = await buffer.coded("iree", 1)
    assert buffer.text_in(found.range) == "arith.extsi"
    with pytest.raises(Exception, match=found.message[:30]):
        IREE.run("iree-opt", "-", given=text.encode())


@pytest.mark.parametrize(("encoding", "codec", "size"), [("utf-8", "utf-8", 1), ("utf-32", "utf-32-le", 4)])
async def test_the_other_position_encodings(tmp_path, encoding, codec, size):
    line = BRANCHES.split("\n")[2]
    column = len(line[: line.index("%sum")].encode(codec)) // size
    with Wire() as wire:
        offer = {"general": {"positionEncodings": [encoding, "utf-16"]}}
        assert wire.request("initialize", capabilities=offer)["capabilities"]["positionEncoding"] == encoding
        uri = wire.open(tmp_path / "a.mlir", BRANCHES)
        (found,) = wire.ask("definition", uri, position={"line": 3, "character": 32})
        assert found["range"] == span(2, column, 2, column + 4)
