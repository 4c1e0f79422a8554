"""In a large document, what is on the screen is answered while the analysis of the whole is held up."""

import asyncio
import contextlib
import threading

import pytest
from lsprotocol import types

from dispatchlens.lsp.capabilities import Client
from dispatchlens.lsp.compilations import Compilation
from dispatchlens.lsp.documents import OpenDocument
from dispatchlens.lsp.features.hints import _inlay_hints
from dispatchlens.lsp.features.hover import _hover
from dispatchlens.lsp.results import Basis, Producer
from dispatchlens.workspace.access import Access
from dispatchlens.workspace.compiling import compiled_text
from dispatchlens.workspace.sources import Source
from dispatchlens_analyses.host.dry_runs import dry_run
from dispatchlens_analyses.model.program import program_of
from dispatchlens_grammar.document import Document
from dispatchlens_grammar.interruption import interrupted_by
from dispatchlens_grammar.names import Names
from dispatchlens_grammar.searching import value_at
from tests.long_functions import at_flow, at_hal, at_input, at_stream
from tests.support import EXAMPLES

PADDING = f"// {'-' * 1000}\n" * 100  # It makes a document large.
ID = types.TextDocumentIdentifier("untitled:1")


def typed_in(text, old, new):
    """Returns a document in which the last `old` has been replaced, and where that was."""
    document = OpenDocument(ID.uri, 1, PADDING + text, Client(inlay_hint_refresh=True))
    start = document.text.rindex(old.encode())
    document.replace(document.range(start, start + len(old)), new)
    return document, document.position(start + 1)


@contextlib.contextmanager
def check_held_up(document):
    released = threading.Event()
    document.check = asyncio.ensure_future(document.query(lambda snapshot: released.wait()))
    try:
        yield
    finally:
        released.set()


async def hover(document, position):
    answer = await document.screen_query(lambda snapshot: _hover(snapshot, types.HoverParams(ID, position)))
    return answer.contents.value


async def hint(document, position):
    line = types.Range(types.Position(position.line, 0), types.Position(position.line + 1, 0))
    (only,) = await document.screen_query(lambda snapshot: _inlay_hints(snapshot, types.InlayHintParams(ID, line)))
    return only.label


@pytest.mark.parametrize(
    ("text", "cost"),
    [(at_flow(410), "32 FLOP"), (at_stream(410), "32 FLOP"), (at_hal(210), "cost ?")],
    ids=["flow", "stream", "hal"],
)
async def test_an_edited_site_has_its_kernels_cost_at_once_and_the_rest_after_the_check(text, cost):
    document, position = typed_in(text, "@step::@step", "@leap::@leap")
    if cost == "cost ?":
        position = types.Position(position.line + 1, 4)  # The site is below its lookup.
    with check_held_up(document):
        early_hint, early_hover = await hint(document, position), await hover(document, position)
    await document.check
    assert cost in early_hint
    assert early_hint == await hint(document, position)
    assert "leap**" in early_hover and "still being worked out" in early_hover
    assert "Runs once in a call" in await hover(document, position)


async def test_a_value_of_a_long_function_and_all_of_a_short_one_are_described_at_once():
    long, position = typed_in(at_flow(410), "%t409", "%t7")
    with check_held_up(long):
        assert "%t7 : tensor<16xf32>" in await hover(long, position)
    short, position = typed_in(at_flow(3), "@step::@step", "@leap::@leap")
    with check_held_up(short):
        assert "Runs once in a call" in await hover(short, position)


async def test_a_hover_in_a_compiled_input_program_does_not_wait_for_its_dispatches():
    document, position = typed_in(at_input(1), "linalg.matmul", "linalg.matmul ")
    source = Source(document.name, Document(document.text), chunk=0)
    text = compiled_text(source, "stream", document.settings, Access(may_execute=True))
    document.compilation = Compilation.of(source, text, Basis.of(Producer.COMPILER, document.settings, None, ()))
    with check_held_up(document):
        assert "still being worked out" in await hover(document, position)
    await document.check
    assert "Runs once in a call" in await hover(document, position)


async def test_a_query_in_steps_lets_others_go_first_and_starts_anew_after_an_edit():
    document = OpenDocument(ID.uri, 1, "// old", Client())
    has_started, is_overtaken = threading.Event(), threading.Event()

    def steps(snapshot):
        yield snapshot.text
        has_started.set()
        while not is_overtaken.is_set():
            yield snapshot.text

    long_query = asyncio.ensure_future(document.query_in_steps(steps))
    await asyncio.to_thread(has_started.wait)
    document.replace_all("// new")
    await document.query(lambda snapshot: is_overtaken.set())
    assert await long_query == [b"// new"]


def test_a_dry_run_can_be_ended_midway_and_leaves_nothing_half_done():
    program = program_of(Document(at_flow(20).encode()).chunks[0])
    allowance = iter(range(10))
    with pytest.raises(StopIteration), interrupted_by(lambda: next(allowance)):
        dry_run(program, program.functions[0])
    assert len(dry_run(program, program.functions[0]).dispatches) == 20


@pytest.mark.parametrize("name", ["dynamic.stream.mlir", "transformer.mlir", "hidden_nan.stream.mlir"])
def test_searching_for_a_value_finds_the_definition_that_binding_all_names_does(name):
    (chunk,) = Document((EXAMPLES / name).read_bytes()).chunks
    for member in chunk.members:
        for expected in Names(member).occurrences:
            if expected.definition.name.startswith("%"):
                found = value_at(chunk.op_at(expected.start), expected.start)
                assert (found.definition.op, found.definition.types) == (
                    expected.definition.op,
                    expected.definition.types,
                )
                assert (found.start, found.end, found.result) == (expected.start, expected.end, expected.result)
