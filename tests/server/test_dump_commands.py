"""What the headers of a pass log offer in the editor."""

import pytest
from lsprotocol import types

from tests.pass_logs import number_of, planted
from tests.support import lens_json

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def test_a_header_runs_its_dump_and_finds_the_pass(edit):
    number = number_of("tile-and-distribute", "_elementwise_")
    buffer = edit(planted(([number], "math.ctpop", "math.cttz")), "passes.mlir")
    header = buffer.line("// -----// IR Dump", number - 1)
    lenses = await buffer.client.text_document_code_lens_async(types.CodeLensParams(buffer.id))
    offered = {lens.command.title: lens.command for lens in lenses if lens.range.start == header.start}
    actions = await buffer.actions(header)
    for title, code in (("Run this dump", "dump"), ("Find the pass", "wrong-pass")):
        assert actions[title] == offered[title]
        arguments = {**offered[title].arguments[0], "inputs": ["3x12xf32", "8xi32=7"]}
        answer = await buffer.execute(offered[title].command.removeprefix("dispatchlens."), **arguments)
        (diagnostic,) = await buffer.coded(code, 1)
        assert (diagnostic.range.start.line, diagnostic.severity) == (header.start.line + 1, 1)
        assert "got 0, expected 3" in diagnostic.message
    (first_op,) = diagnostic.related_information
    assert buffer.text_in(first_op.location.range) == "linalg.generic"
    buffer.path.write_text(buffer.text, "utf-8")
    on_the_command_line = lens_json("bisect", buffer.path, "--input=3x12xf32", "--input=8xi32=7", status=1)
    assert answer["first_wrong"]["pass"] == on_the_command_line["first_wrong"]["pass"]
    assert answer["first_wrong"]["chunk"] == on_the_command_line["first_wrong"]["chunk"] == number

    buffer.replace("math.ctpop", "math.absi")  # The verdict depends on the earlier dumps too.
    await buffer.coded("wrong-pass", 0)
