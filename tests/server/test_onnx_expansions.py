"""The ops that we expand for IREE give what ONNX Runtime gives."""

import re

import ml_dtypes
import numpy as np
import pytest

from dispatchlens.workspace.importers.apart import ModelError
from dispatchlens.workspace.importers.onnx.program import import_model
from tests.onnx_models import RUNTIME, Fed, Graph, floats, integers
from tests.support import compiled


def nibbles(*shape, signed=False):
    return integers(-8, 8, *shape, dtype=ml_dtypes.int4) if signed else integers(0, 16, *shape, dtype=ml_dtypes.uint4)


def packed(*shape):
    return integers(0, 256, *shape, dtype=np.uint8)


def add_matmul_n_bits(graph, name, x, *optional, n=6, bits=4):
    k = x.array.shape[-1]
    blocks = -(-k // 16)
    operands = (x, packed(n, blocks, 2 * bits), floats(n * blocks, dtype=x.array.dtype) / 8, *optional)
    graph.node(name, "MatMulNBits", *operands, domain=RUNTIME, K=k, N=n, bits=bits, block_size=16)


def test_weights_in_blocks(tmp_path):
    graph = Graph()
    add_matmul_n_bits(graph, "symmetric", Fed(floats(2, 3, 32), dynamic=(0, 1)))
    add_matmul_n_bits(graph, "ragged", Fed(floats(3, 40)), packed(6 * 2), None, floats(6))
    add_matmul_n_bits(graph, "real zero points", Fed(floats(1, 32)), floats(6, 2))
    add_matmul_n_bits(graph, "half", Fed(floats(3, 32, dtype=np.float16)))
    add_matmul_n_bits(graph, "8 bits", Fed(floats(3, 32)), packed(6, 2), bits=8)
    add_matmul_n_bits(graph, "2 bits", Fed(floats(3, 32)), bits=2)
    columns = (nibbles(32, 6, signed=True), floats(2, 6), nibbles(2, 6, signed=True))
    weight = graph.node("columns", "DequantizeLinear", *columns, axis=0, block_size=16, is_inner=True)
    graph.node("product", "MatMul", Fed(floats(3, 32)), weight)
    graph.node("rows", "DequantizeLinear", nibbles(3, 8), floats(3, 2), axis=-1, block_size=4)
    graph.node("odd", "DequantizeLinear", nibbles(3, 7), floats(3, 2), nibbles(3, 2), axis=1, block_size=4)
    graph.node("fed", "DequantizeLinear", Fed(packed(8, 3), dynamic=(0,)), floats(2, 3), axis=0, block_size=4)
    ids = graph.value(Fed(np.array([[4, 0, 2]]), dynamic=(1,)), "ids")
    for name, table, zeros in (("signed", nibbles(5, 32, signed=True), None), ("bytes", packed(5, 16), packed(5, 1))):
        graph.node(name, "GatherBlockQuantized", table, ids, floats(5, 2), zeros, domain=RUNTIME, block_size=16)
    graph.assert_runs_as_on_onnx_runtime(tmp_path)


def test_weights_of_4_bits_reach_their_products_packed(tmp_path):
    graph = Graph()
    add_matmul_n_bits(graph, "dense", Fed(floats(1, 256)), n=64)
    weight = graph.node("w", "DequantizeLinear", nibbles(32, 8), floats(2, 8), axis=0, block_size=16, is_inner=True)
    graph.node("product", "MatMul", Fed(floats(1, 3, 32)), weight)
    stream = compiled(import_model(graph.save(tmp_path / "model.onnx"), str(tmp_path / "weights.irpa"), {}).text)
    assert len(re.findall(r"subspan.*readonly:tensor<[\dx]*xi4>", stream)) == stream.count("stream.cmd.dispatch") == 2


def test_a_computed_zero_point_of_four_bits_saturates_at_four_bits(tmp_path):
    graph = Graph()
    scales, zeros = np.abs(floats(4, 2)) / 9, nibbles(2, 4, signed=True)
    moved = graph.node("moved", "Transpose", zeros, is_inner=True)
    rounded = graph.node(
        "to 4 bits", "QuantizeLinear", Fed(floats(4, 6) * 9), scales, moved, block_size=3, is_inner=True
    )
    graph.node("from 4 bits", "DequantizeLinear", rounded, scales, moved, block_size=3)
    graph.assert_runs_as_on_onnx_runtime(tmp_path)


def test_quantized_activations(tmp_path):
    graph = Graph()
    x, q = graph.value(Fed(floats(4, 6) * 4), "x"), graph.value(Fed(packed(1, 4, 2, 6)), "q")
    scale, zero = np.float32(0.037), np.uint8(131)
    narrow = (np.abs(floats(4, 2)), nibbles(4, 2, signed=True))
    rounded = graph.node("to 4 bits", "QuantizeLinear", x, *narrow, block_size=3, is_inner=True)
    graph.node("from 4 bits", "DequantizeLinear", rounded, *narrow, block_size=3)
    graph.node("unsigned", "QuantizeLinear", x, scale, zero)
    graph.node("no zero point", "QuantizeLinear", x, scale)
    graph.node("to channels", "QuantizeLinear", x, np.abs(floats(4)) / 9, packed(4), axis=0)
    graph.node("from channels", "DequantizeLinear", q, floats(4), packed(4))
    graph.node("runtime's", "QuantizeLinear", x, scale, np.int8(-3), domain=RUNTIME)
    weight = (integers(-60, 60, 6, 5, dtype=np.int8), floats(5) / 50)
    graph.node("dynamic", "DynamicQuantizeMatMul", x, *weight, None, floats(5), domain=RUNTIME)
    graph.node("to float", "MatMulIntegerToFloat", q, weight[0], scale, weight[1], zero, domain=RUNTIME)
    quantized, output = (q, scale, zero), (np.float32(0.0513), np.uint8(140))
    graph.node("sum", "QLinearAdd", *quantized, *quantized, *output, domain=RUNTIME)
    graph.node("product", "QLinearMul", *quantized, *quantized, *output, domain=RUNTIME)
    graph.node("sigmoid", "QLinearSigmoid", *quantized, *output, domain=RUNTIME)
    graph.node("real", "DequantizeLinear", *quantized, domain=RUNTIME)
    graph.node("leaky", "QLinearLeakyRelu", *quantized, *output, domain=RUNTIME, alpha=0.3)
    graph.node("joined", "QLinearConcat", *output, *quantized, *quantized, domain=RUNTIME, axis=1)
    graph.node("mean", "QLinearGlobalAveragePool", *quantized, *output, domain=RUNTIME)
    graph.node("pool", "QLinearAveragePool", *quantized, *output, domain=RUNTIME, kernel_shape=[2, 2])
    graph.assert_runs_as_on_onnx_runtime(tmp_path)


def test_activations_and_normalizations(tmp_path):
    graph = Graph(opset=24)
    x = graph.value(Fed(floats(2, 3, 8), dynamic=(1,)), "x")
    for op in ("Gelu", "QuickGelu"):
        graph.node(op, op, x, domain=RUNTIME)
    for op in ("BiasGelu", "FastGelu"):
        graph.node(op, op, x, floats(8), domain=RUNTIME)
    graph.node("swish", "Swish", x, alpha=0.5)
    graph.node("product", "FusedMatMul", x, floats(5, 8), domain=RUNTIME, alpha=0.5, transB=1)
    graph.node("old product", "TransposeMatMul", x, floats(5, 8), domain=RUNTIME, transB=1)
    batches = (Fed(floats(4, 2, 3)), floats(2, 4, 5))
    graph.node("batches", "FusedMatMul", *batches, domain=RUNTIME, transA=1, transBatchA=1)
    leaky = {"activation": "LeakyRelu", "activation_alpha": 0.2}
    graph.node("gemm", "FusedGemm", Fed(floats(3, 4)), floats(4, 5), floats(5), domain=RUNTIME, beta=2.0, **leaky)
    clipped = {"activation": "Clip", "activation_params": [0.0, 1.0], "pads": [1] * 4}
    graph.node("conv", "FusedConv", Fed(floats(1, 2, 4, 4)), floats(3, 2, 3, 3), floats(3), domain=RUNTIME, **clipped)
    graph.node("rms", "RMSNormalization", x, floats(8))
    large = Fed(floats(2, 3, 8, dtype=np.float16) * 300)  # Its squares overflow f16.
    graph.node("simplified", "SimplifiedLayerNormalization", large, floats(3, 8, dtype=np.float16), axis=1)
    fused = {"domain": RUNTIME, "epsilon": 0.1, "outputs": (0, 3)}
    graph.node("skip", "SkipLayerNormalization", x, x, floats(8), floats(8), floats(8), **fused)
    graph.node("skip rms", "SkipSimplifiedLayerNormalization", x, x, floats(8), floats(8), **fused)
    ids = [Fed(integers(0, high, 2, 3), dynamic=(0, 1)) for high in (9, 2)]
    tables = (floats(9, 8), floats(5, 8), floats(2, 8), floats(8), floats(8))
    mask = Fed(np.int32([[1, 1, 0], [1, 1, 1]]), dynamic=(0, 1))
    graph.node("embed", "EmbedLayerNormalization", *ids, *tables, mask, domain=RUNTIME, outputs=(0, 1, 2))
    graph.assert_runs_as_on_onnx_runtime(tmp_path)


def test_attention(tmp_path):
    graph = Graph(opset=23)
    x = graph.value(Fed(floats(2, 3, 8)), "x")
    heads = {"domain": RUNTIME, "num_heads": 2}
    dynamic, lengths = Fed(floats(2, 3, 8), dynamic=(0, 1)), Fed(np.int32([3, 2, 1, 0]), dynamic=(0,))
    graph.node(
        "ends and starts", "Attention", dynamic, floats(8, 20), floats(20), lengths, qkv_hidden_sizes=[8, 8, 4], **heads
    )
    past, mask = Fed(floats(2, 2, 2, 2, 4)), Fed(np.int32([[0, 1, 1, 1, 1], [1, 1, 1, 0, 1]]))
    graph.node("past", "Attention", x, floats(8, 24), floats(24), mask, past, unidirectional=1, outputs=(0, 1), **heads)
    bounds, bias = Fed(np.int32([3, 2])), floats(1, 2, 3, 3)
    graph.node("biased", "MultiHeadAttention", x, x, x, floats(24), bounds, bias, scale=0.3, **heads)
    cached = [graph.value(Fed(floats(2, 2, 5, 4)), name) for name in ("keys", "values")]
    graph.node("cross", "MultiHeadAttention", x, *cached, **heads)
    shared = (Fed(floats(2, 3, 16)), x, x, Fed(integers(0, 2, 3, 8, dtype=bool)), *cached)
    graph.node("onnx", "Attention", *shared, q_num_heads=4, kv_num_heads=2, is_causal=1, outputs=(0, 1, 2))
    angles, positions = (floats(9, 2), floats(9, 2)), Fed(integers(0, 9, 2, 3, dtype=np.int64))
    graph.node("from offset", "RotaryEmbedding", x, Fed(np.int64([4])), *angles, domain=RUNTIME, interleaved=1)
    graph.node("partial", "RotaryEmbedding", x, *angles, positions, num_heads=1, rotary_embedding_dim=4)
    graph.assert_runs_as_on_onnx_runtime(tmp_path)


def test_group_query_attention(tmp_path):
    graph = Graph()
    heads = {"domain": RUNTIME, "num_heads": 4, "kv_num_heads": 2, "outputs": (0, 1, 2)}
    prompt = (Fed(floats(2, 4, 64)), None, None, None, None, Fed(np.int32([3, 3])), np.int32(4))
    graph.node("prompt", "GroupQueryAttention", *prompt, local_window_size=2, softcap=1.5, **heads)
    token = [Fed(floats(2, 1, width), dynamic=(0, 1)) for width in (64, 32, 32)]
    past = [Fed(floats(2, 2, 4, 16), dynamic=(0, 2)) for _ in "kv"]
    lengths = (Fed(np.int32([4, 2]), dynamic=(0,)), Fed(np.int32(5)))
    graph.node("step", "GroupQueryAttention", *token, *past, *lengths, floats(9, 8), floats(9, 8), do_rotary=1, **heads)
    graph.assert_runs_as_on_onnx_runtime(tmp_path)


@pytest.mark.parametrize(
    ("op", "keywords", "cause"),
    [
        ("Attention", {"domain": RUNTIME, "num_heads": 2, "do_rotary": 1}, "its `do_rotary` is not supported"),
        ("Attention", {"domain": RUNTIME}, "it has no `num_heads`"),
        ("FusedMatMul", {"domain": RUNTIME, "beta": 2.0}, "its attribute `beta` is not supported"),
        ("QuickGelu", {"domain": RUNTIME}, "its input 1 is not supported"),
        ("FusedMatMul", {"domain": RUNTIME, "outputs": (0, 1)}, "its output 1 .* is not supported"),
        ("MatMul", {"domain": "org.example"}, "neither IREE nor dispatchlens has this op of the domain org.example"),
        ("Multiply", {}, "opset 21 of ONNX has no such op"),
        ("Add", {}, "Incompatible dimensions"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(tmp_path, op, keywords, cause):
    graph = Graph()
    graph.node("/block/odd", op, Fed(floats(2, 3, 8)), floats(8, 24), **keywords)
    with pytest.raises(ModelError, match=rf"node '/block/odd' \({op}\): {cause}"):
        import_model(graph.save(tmp_path / "model.onnx"), str(tmp_path / "weights.irpa"), {})
