"""In a trusted workspace, input programs have costs without a command, and models open as text."""

import os
import stat
import time

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tests.long_functions import at_input
from tests.server.test_jobs import EndlessTools, eventually, first_file, result, use_tools
from tests.support import IREE, compiled, small_integers
from tests.wire import Wire, span

PROGRAM = """func.func @main(%x: tensor<4x8xf32>, %y: tensor<6xf32>) -> (tensor<4x8xf32>, tensor<6xf32>) {
  %square = arith.mulf %x, %x
    : tensor<4x8xf32>
  %sum = arith.addf %y, %y : tensor<6xf32>
  return %square, %sum : tensor<4x8xf32>, tensor<6xf32>
}
"""
FOLDABLE = f"""func.func @main() -> tensor<8x8xf32> {{
  %values = arith.constant dense<{small_integers((8, 8)).tolist()}> : tensor<8x8xf32>
  %product = linalg.matmul ins(%values, %values : tensor<8x8xf32>, tensor<8x8xf32>)
    outs(%values : tensor<8x8xf32>) -> tensor<8x8xf32>
  return %product : tensor<8x8xf32>
}}
"""


@pytest.fixture(scope="module")
def wire():
    with Wire() as session:
        session.initialize(extension=True, trusted=True, threads=1)
        yield session


def hints(wire, uri):
    return {hint["position"]["line"]: hint["label"] for hint in wire.ask("inlayHint", uri, range=span(0, 0, 999))}


def live_hints(wire, uri):
    eventually(lambda: wire.request("dispatchlens/sites", uri=uri))
    return hints(wire, uri)


def checked(wire, uri):
    """Waits for the diagnostics of the latest version."""
    wire.until(lambda: wire.diagnostics.get(uri, {}).get("version") == wire.versions[uri])
    return wire.diagnostics[uri]["diagnostics"]


def times(wire, uri):
    return {row["line"]: row["figures"]["time"] for row in wire.request("dispatchlens/sites", uri=uri)}


def commands_at(wire, uri, *lines):
    context = {"diagnostics": []}
    actions = (action for line in lines for action in wire.ask("codeAction", uri, range=span(line), context=context))
    return {action["title"]: action["command"] for action in actions}


def close(wire, uri):
    wire.notify("textDocument/didClose", textDocument={"uri": uri})


def test_costs_come_unasked_and_timings_outlast_edits_elsewhere(wire, tmp_path):
    uri = wire.open(tmp_path / "model.mlir", PROGRAM)
    assert live_hints(wire, uri) == {1: "32 FLOP · 256 B", 3: "6 FLOP · 48 B"}
    assert any(lens["command"]["title"].startswith("2 dispatches · 38 FLOP") for lens in wire.ask("codeLens", uri))

    stream_text = compiled(PROGRAM)
    stream = wire.open(tmp_path / "stream.mlir", stream_text)
    lines = enumerate(stream_text.splitlines())
    offering = [number for number, line in lines if "util.func public @main" in line or "stream.cmd.dispatch" in line]
    assert set(commands_at(wire, stream, *offering)) <= set(commands_at(wire, uri, 0, 2))

    (on_second_line,) = commands_at(wire, uri, 2)["Trace workgroups"]["arguments"]
    assert [site["line"] for site in result(wire, "profile", **on_second_line)["dispatches"]] == [2]
    before = times(wire, uri)
    assert before[1] and before[3] is None

    wire.change(uri, "// A comment.\n", span(0))
    assert times(wire, uri) == {2: before[1], 4: None}  # At once, as nothing is compiled.
    wire.change(uri, "  %root = math.sqrt %y : tensor<6xf32>\n", span(2))
    wire.change(uri, "root", span(5, 21, 5, 22))
    (early,) = wire.request("dispatchlens/times", uri=uri)  # Before the compile.
    assert live_hints(wire, uri)[5] == "12 FLOP · 48 B"
    assert early["line"] == 3 and early["time"] == times(wire, uri)[3] > 0
    wire.change(uri, "  %twice = arith.addf %x, %x : tensor<4x8xf32>\n", span(2))
    wire.change(uri, "twice", span(4, 24, 4, 25))
    assert not wire.request("dispatchlens/times", uri=uri)
    assert live_hints(wire, uri)[4] == "64 FLOP · 256 B"  # Its kernel has changed, though the op is still there.


def test_timings_outlast_a_compile_that_moves_tensors_and_renumbers_or_shares_kernels(wire, tmp_path):
    text = at_input(3).replace("math.tanh %product1", "math.sin %product1")
    uri = wire.open(tmp_path / "layers.mlir", text)
    result(wire, "profile", uri, all=True)
    first = at_input(1).splitlines()[2].replace("product0", "first")
    wire.change(uri, f"{first}\n", span(2))
    column = text.splitlines()[2].index("%t0")
    wire.change(uri, "%first", span(3, column, 3, column + 3))
    wire.change(uri, "sin", span(8, 13, 8, 17))
    live_hints(wire, uri)
    assert {line: bool(time) for line, time in times(wire, uri).items()} == {2: False, 3: True, 5: True, 7: False}


def test_irees_errors_show_until_they_are_mended(wire, tmp_path):
    uri = wire.open(tmp_path / "model.mlir", PROGRAM.replace("arith.addf", "arith.addi"))
    (error,) = wire.until(lambda: wire.diagnostics.get(uri, {}).get("diagnostics"))
    assert (error["code"], error["range"]["start"]["line"]) == ("iree", 3) and "integer" in error["message"]
    wire.change(uri, PROGRAM)
    assert not checked(wire, uri)
    close(wire, uri)


def test_a_timing_does_not_wait_for_a_live_compile(wire, tmp_path):
    tools = EndlessTools(tmp_path / "tools")
    use_tools(tools)
    endless = wire.open(tmp_path / "endless.mlir", PROGRAM)
    eventually(tools.running)
    assert result(wire, "profile", wire.open(tmp_path / "stream.mlir", compiled(PROGRAM)), all=True)["dispatches"]
    eventually(lambda: len(tools.started()) == 2)
    close(wire, endless)
    eventually(lambda: not tools.running())


def test_no_constant_is_evaluated_until_a_command_asks(wire, tmp_path):
    (tmp_path / "dispatchlens.toml").write_text('iree-compile-flags = ["--iree-opt-const-eval=true"]')
    uri = wire.open(tmp_path / "model.mlir", FOLDABLE)
    assert set(live_hints(wire, uri)) == {2}
    result(wire, "statistics", uri)
    assert not hints(wire, uri)


def test_a_document_has_one_compiler_which_ends_with_an_edit_a_cancel_a_setting_or_the_server(tmp_path):
    tools = EndlessTools(tmp_path / "tools")
    use_tools(tools)
    tokens = []

    def only_running(count):
        eventually(
            lambda: len(tools.started()) == count and [each.pid for each in tools.running()] == tools.started()[-1:]
        )

    def configure(**settings):
        wire.notify("workspace/didChangeConfiguration", settings={"dispatchlens": settings})

    with Wire(replies={"window/workDoneProgress/create": lambda params: tokens.append(params["token"])}) as wire:
        wire.initialize(extension=True, ireePath=str(tools.folder))
        uri = wire.open(tmp_path / "model.mlir", PROGRAM)
        assert_stays_idle(wire, uri, tools)  # The editor has not said that it trusts the workspace.
        refusal = wire.answer(wire.begin_command("openAsText", (tmp_path / "model.pt2").as_uri()))["error"]
        assert "can run any code" in refusal["message"]  # Nor is a PyTorch export loaded without that.
        configure(trusted=True)
        only_running(1)
        wire.change(uri, "// An edit.\n", span(0))
        only_running(2)
        wire.until(lambda: sum(note.get("title") == "Compiling model.mlir with IREE" for note in wire.progress) == 2)
        wire.notify("window/workDoneProgress/cancel", token=tokens[-1])
        eventually(lambda: not tools.running())
        wire.notify("textDocument/didSave", textDocument={"uri": uri})
        assert_stays_idle(wire, uri, tools)

        wire.change(uri, "\n", span(0))
        only_running(3)
        command = wire.begin_command("statistics", uri)
        only_running(4)
        wire.change(uri, "\n", span(0))
        assert_stays_idle(wire, uri, tools)
        wire.notify("$/cancelRequest", id=command)
        only_running(5)
        configure(liveCompile=False)
        eventually(lambda: not tools.running())
        configure()
        only_running(6)
    eventually(lambda: not tools.running())


def assert_stays_idle(wire, uri, tools):
    started = tools.started()
    checked(wire, uri)
    time.sleep(0.8)  # Longer than the pause before a compile.
    assert tools.started() == started


def save_model(path):
    values = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [16, 16]) for name in "xy"]
    weights = numpy_helper.from_array(np.ones((16, 16), np.float32), "weights")
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "weights"], ["y"], "/head/Op")],
        "main",
        *([each] for each in values),
        [weights],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)


def test_an_onnx_model_opens_as_text_and_runs_with_its_weights(wire, tmp_path):
    model = tmp_path / "model.onnx"
    save_model(model)
    text = first_file(result(wire, "openAsText", model.as_uri()))
    assert not text.stat().st_mode & stat.S_IWUSR and os.listdir(tmp_path) == ["model.onnx"]
    uri = wire.open(text, text.read_text())
    ((line, hint),) = live_hints(wire, uri).items()
    assert "onnx.MatMul" in text.read_text().splitlines()[line] and "8.19 kFLOP" in hint and "/head/Op" in hint

    profile = result(wire, "profile", uri, all=True, inputs=["16x16xf32=1"])
    assert (profile["data"], profile["dispatches"][0]["node"]) == ("given", "/head/Op")
    assert times(wire, uri)[line] > 0
    assert first_file(result(wire, "statistics", uri)).parent == tmp_path / "model.dispatchlens"

    model.write_bytes(model.read_bytes() + b"\x32\x01x")  # This sets its description.
    wire.until(
        lambda: "model.onnx has changed" in str(wire.diagnostics[uri]) and "timing" not in str(wire.diagnostics[uri])
    )


def test_the_text_of_bytecode_is_never_edited_and_follows_its_file(wire, tmp_path):
    bytecode = tmp_path / "model.mlirbc"
    bytecode.write_bytes(IREE.run("iree-opt", "--emit-bytecode", "-", stdin=compiled(PROGRAM).encode()))
    text = first_file(result(wire, "openAsText", bytecode.as_uri()))
    uri = wire.open(text, text.read_text())
    assert "32 FLOP · 256 B" in hints(wire, uri).values()
    assert first_file(result(wire, "link", uri)) == tmp_path / "model.dispatchlens" / "model.linked.mlir"

    bytecode.write_bytes(IREE.run("iree-opt", "--emit-bytecode", "-", stdin=PROGRAM.encode()))
    assert "now gives another text" in wire.answer(wire.begin_command("statistics", uri))["error"]["message"]
    assert "stream." not in text.read_text()
