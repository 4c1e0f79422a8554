"""Looking at values in the editor, against numpy, and the results that outlast a restart or a rename."""

import base64

import numpy as np
import pytest

from tests.support import EXAMPLES, lines_with
from tests.wire import Wire, span

NAN = (EXAMPLES / "hidden_nan.stream.mlir").read_text()
SOURCE = (EXAMPLES / "hidden_nan.mlir").read_text()
MILD = NAN.replace("2.000000e+01", "2.000000e-01")
NAN_LEVEL = 251
X, WEIGHTS, MIXING = (
    np.random.default_rng(seed).normal(0, 0.7, shape).astype(np.float32)
    for seed, shape in enumerate([(16, 64), (64, 32), (32, 8)])
)
LOGITS = X @ WEIGHTS
with np.errstate(all="ignore"):
    POWERS = np.exp(20 * LOGITS)
    SHARES = POWERS / (SUMS := POWERS.sum(axis=1))[:, None]


@pytest.fixture(scope="module")
def wire():
    with Wire() as session:
        session.initialize(extension=True, trusted=True, threads=1)
        yield session


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    for number, array in enumerate((X, WEIGHTS, MIXING)):
        np.save(folder / f"{number}.npy", array)
    return [f"@{folder}/{number}.npy" for number in range(3)]


def run(wire, name, uri, **arguments):
    return wire.request(
        "workspace/executeCommand", command=f"dispatchlens.{name}", arguments=[{"uri": uri, **arguments}]
    )


def line_of(text, marker, nth=0):
    return lines_with(text, marker)[nth] - 1


def slice_of(wire, uri, viewed, **question):
    question = {"tensor": viewed["chosen"], **question}
    return wire.request("dispatchlens/tensorSlice", uri=uri, view=viewed["view"], **question)


def assert_shows(answer, expected):
    numbers = answer["pictures"]["numbers"]
    shown = np.array(numbers["texts"], float)
    np.testing.assert_allclose(shown, expected[np.ix_(numbers["rows"], numbers["columns"])], rtol=2e-3, atol=1e-5)


def hover(wire, uri, text, marker, nth=0):
    line = line_of(text, marker, nth)
    position = {"line": line, "character": text.split("\n")[line].index(marker) + 1}
    return wire.ask("hover", uri, position=position)["contents"]["value"].replace("\\", "")


def hints(wire, uri):
    return {hint["position"]["line"]: hint["label"] for hint in wire.ask("inlayHint", uri, range=span(0, 0, 10**6))}


def close(wire, uri):
    wire.notify("textDocument/didClose", textDocument={"uri": uri})


def test_a_site_shows_its_tensors_until_the_program_changes(wire, inputs, tmp_path):
    uri = wire.open(tmp_path / "a.mlir", NAN)
    viewed = run(wire, "viewTensors", uri, range=span(line_of(NAN, "stream.cmd.dispatch", 1)), inputs=inputs)
    assert (viewed["site"], viewed["data"], len(viewed["sites"])) == (1, "given", 3)
    assert [tensor["name"] for tensor in viewed["tensors"]] == [
        "output 0 · linalg.generic · 16x32xf32",
        "inside the kernel · linalg.generic · 16xf32",
        "input 0 · 16x32xf32",
    ]
    answer = slice_of(wire, uri, viewed)
    assert answer["pictures"]["index"] == np.argwhere(np.isnan(SHARES))[0].tolist()
    assert_shows(answer, SHARES)
    levels = np.frombuffer(base64.b64decode(answer["pictures"]["heatMap"]["levels"]), np.uint8)
    assert np.array_equal(levels == NAN_LEVEL, np.isnan(SHARES).ravel())
    assert_shows(slice_of(wire, uri, viewed, tensor=1), SUMS[None])
    assert_shows(slice_of(wire, uri, viewed, tensor=2, axes=[1, 0], index=[15, 31]), POWERS.T)
    assert answer["summary"] in hover(wire, uri, NAN, "stream.cmd.dispatch", 1)
    assert "inside the kernel" in hover(wire, uri, NAN, "%6 = linalg.generic").lower()

    wire.change(uri, "// A remark.\n" + NAN)
    assert not slice_of(wire, uri, viewed)["isOld"]
    wire.change(uri, MILD)
    assert slice_of(wire, uri, viewed)["isOld"]
    assert "NaN" not in hover(wire, uri, MILD, "stream.cmd.dispatch", 1)
    for wrong in ({"tensor": 9}, {"index": [16, 0]}, {"axes": [0, 0]}, {"shown": "difference"}, {"view": "../x"}):
        question = {"uri": uri, "view": viewed["view"], "tensor": 0, **wrong}
        assert "internal" not in wire.answer(wire.begin("dispatchlens/tensorSlice", **question))["error"]["message"]


def test_an_input_program_shows_a_fused_op_and_the_values_at_its_first_nan(wire, inputs, tmp_path):
    uri = wire.open(tmp_path / "a.mlir", SOURCE)
    viewed = run(wire, "viewTensors", uri, range=span(line_of(SOURCE, "%logits = ")), inputs=inputs)
    assert_shows(slice_of(wire, uri, viewed), LOGITS)
    viewed = run(wire, "viewTensors", uri, range=span(line_of(SOURCE, "math.exp")))
    assert (viewed["site"], viewed["chosen"], viewed["notes"]) == (0, 0, [])
    viewed = run(wire, "viewTensors", uri, range=span(line_of(SOURCE, "func.func")))
    assert [tensor["name"].split(" ·")[0] for tensor in viewed["tensors"]][:2] == ["result 0", "argument 0"]
    assert_shows(slice_of(wire, uri, viewed, tensor=2), WEIGHTS)
    run(wire, "setInputs", uri, inputs=[])
    assert slice_of(wire, uri, viewed)["isOld"]
    run(wire, "setInputs", uri, inputs=inputs)

    run(wire, "sanitize", uri)
    row, column = np.argwhere(np.isnan(SHARES))[0]
    shown = hints(wire, uri)
    assert shown[line_of(SOURCE, "arith.divf")] == "Inf, Inf → NaN"
    assert shown[line_of(SOURCE, "arith.addf")].endswith(f"Inf → Inf at step {column}")
    assert float(shown[line_of(SOURCE, "arith.mulf")].split("→")[1]) == pytest.approx(20 * LOGITS[row, column], 1e-4)
    assert f"first NaN, element [{row}, {column}]" in hover(wire, uri, SOURCE, "%shares = ")


def test_a_nan_in_the_second_of_two_equal_kernels_shows_at_its_own_line(wire, tmp_path):
    layer = """%m{n} = linalg.matmul ins(%x{m}, %w : !t, !t) outs(%zeros : !t) -> !t
  %x{n} = math.log %m{n} : !t"""
    text = f"""!t = tensor<2x2xf32>
func.func @main(%x0: !t, %w: !t) -> !t {{
  %zeros = arith.constant dense<0.0> : !t
  {layer.format(m=0, n=1)}
  {layer.format(m=1, n=2)}
  return %x2 : !t
}}"""
    uri = wire.open(tmp_path / "a.mlir", text)
    run(wire, "sanitize", uri, inputs=["2x2xf32=[3 4][0.5 5]", "2x2xf32=[1 0][0 1]"])
    ((line, label),) = ((line, label) for line, label in hints(wire, uri).items() if "NaN" in label)
    assert line in (line_of(text, "%m2 = "), line_of(text, "%x2 = "))
    assert label.startswith(f"log {np.log(0.5):.6g} → NaN")


def test_a_comparison_outlasts_a_comment_a_close_and_a_rename(wire, inputs, tmp_path):
    (tmp_path / "reference.mlir").write_text(MILD)
    path, text = tmp_path / "a.mlir", MILD.replace("2.000000e-01", "3.000000e-01")
    path.write_text(text)
    uri = wire.open(path, text)
    run(wire, "findDrift", uri, against="reference.mlir", inputs=inputs)
    close(wire, uri)
    path.rename(path := tmp_path / "b.mlir")
    uri = wire.open(path, text := "// A remark.\n" + text)

    site = line_of(text, "stream.cmd.dispatch")
    assert hints(wire, uri)[site].startswith("error ")
    actions = wire.ask("codeAction", uri, range=span(site), context={"diagnostics": []})
    assert {"View tensors", "Extract the blamed dispatch from both programs"} <= {each["title"] for each in actions}
    assert run(wire, "extractDrift", uri)["files"]
    for side, factor in (("program", "3.000000e-01"), ("reference", "2.000000e-01")):
        assert factor in (tmp_path / f"b.dispatchlens/drift/{side}/reproducer.mlir").read_text()
    viewed = run(wire, "viewTensors", uri, range=span(site))
    assert_shows(slice_of(wire, uri, viewed, shown="reference"), np.exp(0.2 * LOGITS))
    difference = np.exp(0.3 * LOGITS) - np.exp(0.2 * LOGITS)
    answer = slice_of(wire, uri, viewed, shown="difference")
    assert_shows(answer, difference)
    assert answer["pictures"]["index"] == list(np.unravel_index(np.abs(difference).argmax(), difference.shape))
    assert answer["summary"] in hover(wire, uri, text, "stream.cmd.dispatch")

    (tmp_path / "reference.mlir").write_text(NAN)
    assert not run(wire, "viewTensors", uri, range=span(site))["tensors"][0]["hasReference"]
    assert "no site is blamed" in wire.answer(wire.begin_command("extractDrift", uri))["error"]["message"]


def test_results_follow_a_rename_that_the_editor_reports_but_not_a_copy(wire, tmp_path):
    old, copy, new = (tmp_path / f"{name}.mlir" for name in ("old", "copy", "new"))
    old.write_text(NAN)
    uri = wire.open(old, NAN)
    run(wire, "sanitize", uri)
    division = line_of(NAN, "arith.divf")
    copy.write_text(NAN)
    assert division not in hints(wire, wire.open(copy, NAN))

    old.unlink()
    new.write_text(NAN)
    new_uri = wire.open(new, NAN)
    wire.notify("workspace/didRenameFiles", files=[{"oldUri": uri, "newUri": new_uri}])
    close(wire, uri)
    assert hints(wire, new_uri)[division] == "Inf, Inf → NaN"
    assert "synthetic data" in hover(wire, new_uri, NAN, "arith.divf")
