"""Products of quantised operands give what ONNX Runtime gives, and reach their dispatches as bytes."""

import re

import numpy as np
import pytest

from dispatchlens.workspace.importers.apart import ModelError
from dispatchlens.workspace.importers.onnx.program import import_model
from tests.onnx_models import RUNTIME, Fed, Graph, floats, integers
from tests.support import compiled, lens_json


def unsigned(*shape):
    return integers(0, 256, *shape, dtype=np.uint8)


def signed(*shape):
    """Small enough that ONNX Runtime's sums of two products do not saturate."""
    return integers(-64, 64, *shape, dtype=np.int8)


def scales(*shape):
    return np.float32(np.abs(floats(*shape)) / 50 + 0.01)


def test_matmuls_of_bytes(tmp_path):
    graph = Graph()
    rows = graph.value(Fed(unsigned(2, 3, 8), dynamic=(0, 1)), "rows")
    graph.node("by column", "MatMulInteger", rows, signed(8, 5), Fed(unsigned()), signed(5))
    graph.node("batches", "MatMulInteger", rows, Fed(unsigned(4, 1, 8, 5)), None, unsigned(1))
    graph.node("vectors", "MatMulInteger", Fed(signed(8)), signed(8))
    graph.node("dynamic", "DynamicQuantizeLinear", Fed(floats(3, 7), dynamic=(0,)), outputs=(0, 1, 2))
    graph.node("all zero", "DynamicQuantizeLinear", Fed(np.zeros(4, np.float32)), outputs=(0, 1, 2))
    output = (np.float32(0.11), np.uint8(200))
    graph.node("requantised", "QLinearMatMul", rows, scales(), unsigned(), signed(8, 5), scales(5), signed(5), *output)
    matrix = (graph.value(Fed(unsigned(3, 8)), "matrix"), scales(), unsigned())
    weight = (signed(5, 8), scales(5), np.zeros(5, np.int8))
    graph.node("gemm", "QGemm", *matrix, *weight, integers(-99, 99, 5), *output, domain=RUNTIME, transB=1, alpha=0.5)
    real, real_weight = (
        graph.node(name, "DequantizeLinear", *operands, axis=0, is_inner=True)
        for name, operands in (("real", matrix), ("real weight", weight))
    )
    graph.node("both dequantised", "Gemm", real, real_weight, floats(5), transB=1, beta=2.0)
    graph.node("weight dequantised", "Gemm", Fed(floats(3, 8)), real_weight, transB=1, alpha=2.0)
    graph.node("scales along the sum", "MatMul", Fed(floats(3, 5)), real_weight)
    one_scale = graph.node("one scale", "DequantizeLinear", unsigned(8, 5), scales(), unsigned(), is_inner=True)
    graph.node("both", "MatMul", real, one_scale)
    graph.node("weight", "MatMul", Fed(floats(2, 3, 8)), one_scale)
    graph.assert_runs_as_on_onnx_runtime(tmp_path)


def test_convolutions_of_bytes(tmp_path):
    graph = Graph()
    image = graph.value(Fed(unsigned(2, 4, 7, 6), dynamic=(0, 2)), "image")
    window = {"pads": [1, 0, 2, 1], "strides": [2, 1], "dilations": [1, 2]}
    graph.node("groups", "ConvInteger", image, unsigned(6, 2, 3, 2), Fed(unsigned()), unsigned(), group=2, **window)
    graph.node("same", "ConvInteger", Fed(unsigned(1, 2, 9)), unsigned(3, 2, 4), auto_pad="SAME_LOWER", strides=[2])
    quantized = (graph.value(Fed(unsigned(1, 4, 5, 5)), "small"), scales(), np.uint8(200))
    weight, output = (signed(6, 4, 3, 3), scales(6), np.zeros(6, np.int8)), (np.float32(0.3), np.uint8(99))
    graph.node("requantised", "QLinearConv", *quantized, *weight, *output, integers(-99, 99, 6), pads=[1] * 4)
    reals = [
        graph.node(name, "DequantizeLinear", *operands, axis=0, is_inner=True)
        for name, operands in (("real", quantized), ("real weight", weight))
    ]
    graph.node("dequantised", "Conv", *reals, floats(6), auto_pad="SAME_UPPER")
    graph.assert_runs_as_on_onnx_runtime(tmp_path)


def test_scales_and_zero_points_stay_on_the_device(tmp_path):
    graph = Graph()
    graph.node("q", "DynamicQuantizeLinear", Fed(floats(1, 8, 6, 6)), outputs=(0, 1, 2), is_inner=True)
    graph.node("product", "MatMulInteger", "q out 0", signed(6, 20), "q out 2", signed())
    graph.node("convolution", "ConvInteger", "q out 0", unsigned(4, 8, 3, 3), "q out 2", pads=[1] * 4)
    graph.node("real", "DequantizeLinear", "q out 0", "q out 1", "q out 2")
    stream = compiled(import_model(graph.save(tmp_path / "model.onnx"), str(tmp_path / "weights.irpa"), {}).text)
    assert "stream.resource.load" not in stream
    assert not re.search(r"readonly:tensor<[\dx]*i(32|64)>", stream)


def test_check_says_where_irees_own_importer_would_have_the_host_wait(tmp_path):
    graph = Graph()
    graph.node("q", "DynamicQuantizeLinear", Fed(floats(4, 6)), outputs=(0, 1, 2), is_inner=True)
    graph.node("product", "MatMulInteger", "q out 0", signed(6, 20), "q out 2", signed())
    (finding,) = lens_json("check", graph.save(tmp_path / "model.onnx"))["findings"]
    assert (finding["code"], finding["node"]) == ("readback-stall", "q")
    assert "iree-import-onnx" in finding["message"]


@pytest.mark.parametrize(
    ("op", "operands", "cause"),
    [
        ("MatMulInteger", (unsigned(3, 8), signed(7, 5)), "rows of 8 meet columns of 7"),
        ("MatMulInteger", (unsigned(2, 3, 8), signed(4, 8, 5)), "a batch of 2 meets one of 4"),
        ("MatMulInteger", (unsigned(3, 8), signed(8, 5), None, signed(4)), r"a zero point has the shape \[4\]"),
        ("ConvInteger", (unsigned(1, 3, 8), signed(5, 2, 3)), r"filters of \[5, 2, 3\] in 1 groups meet an image"),
    ],
)
def test_operands_that_do_not_fit_are_refused(tmp_path, op, operands, cause):
    graph = Graph()
    graph.node("odd", op, Fed(operands[0]), *operands[1:])
    with pytest.raises(ModelError, match=f"node 'odd' .*{cause}"):
        import_model(graph.save(tmp_path / "model.onnx"), str(tmp_path / "weights.irpa"), {})
