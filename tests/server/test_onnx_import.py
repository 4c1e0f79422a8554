"""An ONNX model comes in with the meaning that ONNX gives it, however its file is written, or is refused."""

import os
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from dispatchlens.workspace.access import Access
from dispatchlens.workspace.importers.apart import ModelError
from dispatchlens.workspace.importers.onnx.program import import_model
from dispatchlens.workspace.importers.sizes import with_sizes
from dispatchlens.workspace.settings import Settings
from dispatchlens.workspace.sources import open_source
from dispatchlens_hal.device.parameters import read_archive
from tests.onnx_models import RUNTIME, Fed, Graph, floats, integers
from tests.support import lens


def imported(path, **sizes):
    return import_model(path, str(path.with_name("weights.irpa")), sizes)


def nodes_of_ops(model):
    """Returns the name in the location of each op but the constants."""
    names = dict(re.findall(r'(#loc\d*) = loc\("(.*)"\)', model.text))
    return [names[alias] for alias in re.findall(r'operator "onnx.(?!Constant").*loc\((#loc\d*)\)', model.text)]


def branch(constant):
    """Returns a subgraph that scales `x`. Its values have the same names in every branch."""
    result = helper.make_tensor_value_info("scaled", TensorProto.FLOAT, [128])
    nodes = [helper.make_node("Mul", ["x", "factor"], ["scaled"])]
    return helper.make_graph(nodes, "branch", [], [result], [numpy_helper.from_array(constant, "factor")])


def test_every_way_to_store_a_tensor_or_to_name_a_value(tmp_path):
    graph = Graph()
    graph.proto.name = "w_0"
    x = graph.value(Fed(floats(128)), "x")
    for name in ("w:0", "w_0", 'w"\\ é'):
        graph.node("same name", "Add", x, numpy_helper.from_array(floats(128), name), is_inner=True)
        graph.proto.node[-1].output[0] = graph.proto.node[-1].name = f"plus {name}"
    graph.node("sum", "Sum", *(node.name for node in graph.proto.node))
    typed = {"FLOAT16": 1, "BFLOAT16": 1, "FLOAT8E4M3FN": 1, "INT4": 1, "UINT4": 128, "UINT8": 128, "BOOL": 128}
    total = x
    for name, size in typed.items():
        tensor = helper.make_tensor(name, getattr(TensorProto, name), [size], integers(1, 7, size) - (size > 1))
        wide = graph.node(f"from {name}", "Cast", tensor, to=TensorProto.FLOAT, is_inner=True)
        total = graph.node(f"with {name}", "Add", total, wide, is_inner=name != "BOOL")
    sparse = (numpy_helper.from_array(floats(2), "sparse"), numpy_helper.from_array(np.int64([3, 90])), [128])
    graph.proto.sparse_initializer.append(helper.make_sparse_tensor(*sparse))
    graph.node("with sparse", "Add", graph.node("half", "Constant", value_float=0.5, is_inner=True), "sparse")
    graph.node("choice", "If", Fed(True), then_branch=branch(floats(128)), else_branch=branch(floats(128)))
    graph.node("to bytes", "Cast", Fed(np.float32([200, 7])), to=TensorProto.UINT8)
    graph.assert_runs_as_on_onnx_runtime(tmp_path)


def test_loops_and_small_constants(tmp_path):
    graph = Graph()
    graph.proto.name = "Extracted from {main graph}"
    x = graph.value(Fed(floats(2, 2)), "x")
    kinds = {"turn": (TensorProto.INT64, []), "goes": (TensorProto.BOOL, []), "sum": (TensorProto.FLOAT, [2, 2])}
    inputs = [helper.make_tensor_value_info(name, *kind) for name, kind in kinds.items()]
    outputs = [helper.make_tensor_value_info(f"next {name}", *kinds[name]) for name in ("goes", "sum")]
    steps = [helper.make_node("Identity", ["goes"], ["next goes"]), helper.make_node("Add", ["sum", x], ["next sum"])]
    body = helper.make_graph(steps, "body", inputs, outputs)
    graph.node("negated", "Neg", graph.node("loop", "Loop", np.int64(3), np.True_, x, body=body, is_inner=True))
    graph.node("flags", "Where", np.array([True, False]), x, np.float32(7))
    true = helper.make_tensor("true", TensorProto.BOOL, [1], [True])
    graph.node("filled", "ConstantOfShape", np.int64([3]), value=true)
    graph.node("empty", "Resize", Fed(floats(1, 1, 2, 2)), np.float32([]), np.float32([1, 1, 2, 2]))
    graph.proto.output.extend(onnx.ValueInfoProto(name=graph.value(floats(size), f"{size}")) for size in (2, 128))
    graph.assert_runs_as_on_onnx_runtime(tmp_path)


def test_doubles_keep_their_precision_and_bytes_their_sign(tmp_path):
    graph = Graph()
    graph.value(Fed(floats(3)), "unused")
    graph.node("bytes", "Add", Fed(np.uint8([100, 7])), np.uint8(100))
    graph.node("doubles", "Sub", Fed(1 + np.arange(128) * 1e-12), np.ones(128))
    wide = graph.node("wide", "Cast", Fed(np.int64([2**40 + 1])), to=TensorProto.DOUBLE, is_inner=True)
    graph.node("back", "Cast", graph.node("less", "Sub", wide, np.float64(2**40), is_inner=True), to=TensorProto.FLOAT)
    graph.assert_runs_as_on_onnx_runtime(tmp_path, tolerance=1e-15, run=Graph.loaded_results)


def test_an_input_program_keeps_its_doubles_and_its_unsigned_results(tmp_path):
    (path := tmp_path / "program.mlir").write_text("""
    func.func @main(%x: tensor<2xf64>, %n: tensor<1xui8>) -> (tensor<2xf64>, tensor<1xui8>) {
      %twice = arith.addf %x, %x : tensor<2xf64>
      return %twice, %n : tensor<2xf64>, tensor<1xui8>
    }""")
    printed = lens("run", path, "--input=2xf64=1.5 2", "--input=1xui8=200").stdout
    assert re.search(r"2xf64\W+3\S* 4.*1xui8\W+200", printed, re.DOTALL)


def test_old_ops_keep_their_old_meaning(tmp_path):
    graph = Graph(opset=10)
    x = graph.value(Fed(floats(1, 2, 2, 3)), "x")
    graph.node("linear", "Resize", x, np.float32([1, 1, 2, 2]), mode="linear")
    graph.node("nearest", "Resize", x, np.float32([1, 1, 1.5, 2.5]), mode="nearest")
    graph.node("shrunk", "Resize", x, np.float32([1, 1, 1.5, 0.7]), mode="nearest")
    for op in ("Softmax", "Hardmax"):
        graph.node(op, op, x, axis=1)
    graph.node("clip", "Clip", x, min=0.0)
    graph.node("norm", "LayerNormalization", x, floats(3), floats(3))
    graph.assert_runs_as_on_onnx_runtime(tmp_path)
    assert set(nodes_of_ops(imported(tmp_path / "model.onnx"))) == {node.name for node in graph.proto.node}


def test_an_old_op_that_cannot_be_converted_is_refused(tmp_path):
    graph = Graph(opset=5)
    positive = graph.node("first", "Relu", Fed(floats(2, 3)), is_inner=True)
    graph.node("last", "Relu", graph.node("old", "Tile", positive, np.float32(2), np.float32(0), is_inner=True))
    with pytest.raises(ModelError, match=r"node 'old' \(Tile\): it cannot be converted from opset 5"):
        imported(graph.save(tmp_path / "model.onnx"))


def test_functions_of_the_model_run_under_the_calling_nodes_name(tmp_path):
    leaky = helper.make_node("LeakyRelu", ["a"], ["b"], "inner")
    leaky.attribute.append(helper.make_attribute_ref("alpha", onnx.AttributeProto.FLOAT, ref_attr_name="slope"))
    body = [leaky, helper.make_node("Mul", ["b", "a"], ["c"])]
    graph = Graph()
    default = [helper.make_attribute("slope", 0.5)]
    opsets = [helper.make_opsetid("", 21)]
    graph.functions = [helper.make_function("own", "Relu", ["a"], ["c"], body, opsets, attribute_protos=default)]
    first = graph.node("first", "Relu", Fed(floats(8)), domain="own", slope=3.0)
    graph.node("second", "Relu", graph.node("between", "Neg", first, is_inner=True), domain="own")
    graph.assert_runs_as_on_onnx_runtime(tmp_path)
    assert nodes_of_ops(imported(tmp_path / "model.onnx")) == ["first", "first", "between", "second", "second"]


def test_each_node_gets_a_name_of_its_own(tmp_path):
    graph = Graph()
    value = Fed(floats(2))
    for step in "abc":
        value = graph.node(step, "Neg", value)
    for node, name in zip(graph.proto.node, ("/block.0/mlp/Neg", "/block.0/mlp/Neg", "")):
        node.name = name
    nodes = imported(graph.save(tmp_path / "model.onnx")).nodes
    assert [(name, node.layer) for name, node in nodes.items()] == [
        ("/block.0/mlp/Neg", "block.0.mlp"),
        ("/block.0/mlp/Neg_1", "block.0.mlp"),
        ("Neg_c out 0", ""),
    ]


def save_with_data(folder):
    """Saves a model that adds a large and a small tensor, both of ones and both in a data file."""
    folder.mkdir(exist_ok=True)
    graph = Graph()
    one = graph.node("one", "Constant", value=numpy_helper.from_array(np.ones(1, np.float32)), is_inner=True)
    graph.node("sum", "Sum", Fed(floats(128)), np.ones(128, np.float32), one)
    external = {"save_as_external_data": True, "size_threshold": 0, "convert_attribute": True}
    return graph.save(folder / "model.onnx", location="data", **external)


def test_the_cache_follows_linked_data_and_repairs_its_weights(tmp_path, monkeypatch):
    monkeypatch.setenv("DISPATCHLENS_CACHE_DIR", str(cache := tmp_path / "cache"))
    save_with_data(blobs := tmp_path / "blobs")
    (snapshot := tmp_path / "snapshot").mkdir()
    for name in ("model.onnx", "data"):
        (snapshot / name).symlink_to(blobs / name)

    def stored_sum():
        model = open_source(str(snapshot / "model.onnx"), Settings(), Access(may_execute=True)).model
        (weight,) = read_archive(Path(model.weights_path)).values()
        return weight.read().view(np.float32).sum()

    assert stored_sum() == 128
    (weights,) = cache.rglob("*.irpa")
    weights.write_bytes(weights.read_bytes().replace(np.float32(1).tobytes(), bytes(4)))
    assert stored_sum() == 128
    before = (blobs / "data").stat()
    (blobs / "data").write_bytes(np.full(129, 5, np.float32).tobytes())
    os.utime(blobs / "data", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert stored_sum() == 5 * 128
    assert len(list(cache.rglob("*.irpa"))) == 1


def test_a_data_file_may_be_larger_than_a_protocol_buffer(tmp_path):
    path = save_with_data(tmp_path)
    os.truncate(tmp_path / "data", 3 << 30)
    assert imported(path).data_files == [str(tmp_path / "data")]
    (tmp_path / "data").unlink()


def test_bad_data_files_are_refused(tmp_path):
    path = save_with_data(tmp_path / "model")
    data = path.with_name("data")
    os.truncate(data, 100)
    with pytest.raises(ModelError, match=r"'sum in 1' cannot be read: it ends at byte \d+ of data, which has 100"):
        imported(path)
    data.rename(tmp_path / "elsewhere")
    with pytest.raises(ModelError, match="data is missing"):
        imported(path)
    data.symlink_to(tmp_path / "elsewhere")
    with pytest.raises(ModelError, match="lies outside the model's folder"):
        imported(path)


@pytest.mark.parametrize(
    ("dimension", "size"),
    [
        ("past + new", 12),
        ("floor(past/3) * 2 - 1", 3),
        ("Max(1, new - past)", 1),
        ("past + other", "8 + other"),
        ("past-new", "past-new"),
        ("past length", "past length"),
        ("", ""),
    ],
)
def test_a_dimension_may_be_a_formula(dimension, size):
    assert with_sizes(dimension, {"past": 8, "new": 4}) == size


def test_synthetic_shapes_follow_formulas(tmp_path):
    graph = Graph()
    for name in ("past", "past + new", "new"):
        graph.proto.input.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", name]))
    graph.node("negated", "Neg", "past + new")
    assert imported(graph.save(tmp_path / "model.onnx"), new=4).usual_shapes() == [(1, 128), (1, 132), (1, 4)]


@pytest.mark.parametrize(
    ("op", "operands", "keywords", "message"),
    [
        ("Neg", ["nowhere"], {}, "node 'odd' .*nothing before it makes its input 'nowhere'"),
        ("Squeeze", [Fed(floats(1, 2), dynamic=(0,))], {}, "node 'odd' .*the rank of its output"),
        ("Cast", [Fed(floats(2))], {"to": TensorProto.INT4}, "node 'odd' .*cannot cast to int4"),
        ("Cast", [Fed(floats(2))], {"to": TensorProto.STRING}, "node 'odd' .*of type string"),
        ("Identity", [Fed(np.ones(2, ml_dtypes.int4))], {}, "'odd in 0' is of type int4"),
        ("FusedMatMul", [Fed(floats(2, 3)), floats(4, 5)], {"domain": RUNTIME}, "node 'odd' .*Incompatible dim"),
    ],
)
def test_a_refusal_names_the_node_and_the_cause(tmp_path, op, operands, keywords, message):
    graph = Graph()
    graph.node("odd", op, *operands, **keywords)
    with pytest.raises(ModelError, match=message):
        imported(graph.save(tmp_path / "model.onnx"))


def test_an_op_that_iree_does_not_lower_is_named(tmp_path):
    graph = Graph()
    graph.node("/head/pool", "MaxRoiPool", Fed(floats(1, 1, 4, 4)), floats(1, 5), pooled_shape=[2, 2])
    message = lens("stats", graph.save(tmp_path / "model.onnx"), status=1).stderr
    assert "node /head/pool: error: IREE cannot" in message
    assert "this MaxRoiPool of f32[1,1,4,4], f32[1,5] with pooled_shape=[2, 2]" in message
