"""What is said about an ONNX model names its nodes, and ONNX Runtime's times stand beside ours."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest

import dispatchlens
from dispatchlens.formats.saved_profiles import parse_saved
from dispatchlens.workspace.node_timing.fusions import fusions_between
from tests.support import EXAMPLES, lens


def onnx_model(text, **weights):
    """Each node is named after its result, in the layer that the result's digit gives."""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 17]> main {text}')
    for node in model.graph.node:
        node.name = f"/layers.{node.output[0][-1]}/{node.op_type}"
    for name, shape in weights.items():
        values = np.random.default_rng(0).standard_normal(shape, np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    return model


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    text = """(float[n, 16] x, float[m, 16] bias, int64[3] unused) => (float[n, 16] y1) {
        p0 = MatMul(x, w0)  s0 = Add(p0, bias)  l0 = Log(s0)  p1 = MatMul(l0, w1)  s1 = Add(p1, b1)  y1 = Relu(s1)
    }"""
    path = tmp_path_factory.mktemp("terms") / "model.onnx"
    onnx.save(onnx_model(text, w0=(16, 16), w1=(16, 16), b1=(16,)), path)
    return path


@pytest.fixture(scope="module")
def module(path):
    with dispatchlens.load(path, threads=1, backend="numba,onnxruntime") as module:
        yield module


def test_findings_name_nodes_and_quote_no_text(path):
    printed = lens("sanitize", path, "--threads=1").stdout
    assert "model.onnx: node /layers.0/" in printed and "passed on by node /layers.1/" in printed
    assert "line" not in printed and "torch." not in printed


@pytest.mark.parametrize(("rows", "bias_rows", "suspect"), [(3, 1, "m=1 in 'bias'"), (1, 3, "n=1 in 'x'")])
def test_a_size_of_one_that_was_meant_to_broadcast_is_refused(module, rows, bias_rows, suspect):
    x, bias = np.ones((rows, 16), np.float32), np.ones((bias_rows, 16), np.float32)
    with pytest.raises(dispatchlens.Error, match=f"does not broadcast a dynamic size of 1 .{suspect}") as refusal:
        module.call(bias=bias, x=x, unused=np.zeros(3, np.int64))
    assert refusal.value.node.startswith("/layers.0/") and refusal.value.line


def test_each_node_and_each_site_is_in_one_row_beside_onnx_runtime(module):
    profile = module.profile(x="8x16xf32", bias="8x16xf32", unused="3xi64")
    assert [(each["name"], each["threads"]) for each in profile["backends"]] == [("numba", 1), ("onnxruntime", 1)]
    assert profile["backends"][1]["total"]["samples"] >= 5
    assert all(site["line"] and site["node"].startswith("/layers.") for site in profile["dispatches"])
    rows = profile["node_groups"]
    assert len([node for row in rows for node in row["nodes"]]) == 6
    assert sum(row["sites"] for row in rows) == len(profile["dispatches"])
    (fused,) = (row for row in rows if "/layers.1/MatMul" in row["nodes"])
    assert fused["nodes"] == ["/layers.1/MatMul", "/layers.1/Add", "/layers.1/Relu"]
    assert fused["times_ns"]["onnxruntime"] > 0 and fused["times_ns"]["numba"] > 0
    assert fused["headroom_ns"] == pytest.approx(fused["times_ns"]["numba"] - min(fused["times_ns"].values()), abs=0.1)
    headrooms = [row["headroom_ns"] or 0 for row in rows]
    assert headrooms == sorted(headrooms, reverse=True)


def test_onnx_runtime_alone_is_labelled_and_saved(path, tmp_path):
    saved = tmp_path / "profile.json"
    printed = lens("profile", path, "--backend=onnxruntime", "--by=layer", "--threads=1", f"--save={saved}").stdout
    assert printed.startswith(f"ONNX Runtime {onnxruntime.__version__}, 1 thread, synthetic data: ")
    assert {group.name for group in parse_saved(saved.read_bytes(), "").node_groups} == {"layers.0", "layers.1"}
    assert {site["median_ns"] for site in json.loads(saved.read_text())["dispatches"]} == {None}


def test_onnx_runtime_takes_only_onnx():
    module = dispatchlens.load(EXAMPLES / "dynamic.stream.mlir", backend="onnxruntime")
    with module, pytest.raises(dispatchlens.Error, match=r"can only profile an \.onnx model"):
        module.profile()


def test_convolutions_are_told_apart_whatever_layout_onnx_runtime_gives_them(tmp_path):
    text = """(float[1, 16, 8, 8] x) => (float[1, 16, 8, 8] r2) {
        c0 = Conv<pads = [1, 1, 1, 1]>(x, w0)   r0 = Relu(c0)
        c1 = Conv<pads = [1, 1, 1, 1]>(r0, w1)  s1 = Add(c1, r0)  r1 = Relu(s1)
        c2 = Conv<pads = [1, 1, 1, 1]>(r1, w2)  r2 = Relu(c2)
    }"""
    model = onnx_model(text, **dict.fromkeys(("w0", "w1", "w2"), (16, 16, 3, 3)))
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    optimized = onnx.load(tmp_path / "optimized.onnx").graph
    fusions = fusions_between(model.graph, optimized)
    assert [values for _, values in fusions if values] == [["c0", "r0"], ["c1", "s1", "r1"], ["c2", "r2"]]
    assert sorted(position for positions, _ in fusions for position in positions) == list(range(len(optimized.node)))
