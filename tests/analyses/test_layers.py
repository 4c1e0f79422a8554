"""A matmul whose weights have lost their names is not counted in a layer that merely lies beside it."""

import pytest

from tests.support import compiled, stats

KIND = "tensor<16x16xf32>"


def layers_of_chain(*keys):
    """Returns the layer of each site in a chain of matmuls by these parameters."""
    weights = "".join(
        f'util.global private @w{n} = #flow.parameter.named<"model"::"{key}"> : {KIND}\n' for n, key in enumerate(keys)
    )
    steps = "".join(
        f"""%w{n} = util.global.load @w{n} : {KIND}
        %x{n + 1} = linalg.matmul ins(%x{n}, %w{n} : {KIND}, {KIND}) outs(%zeros : {KIND}) -> {KIND}\n"""
        for n in range(len(keys))
    )
    text = f"""{weights} func.func @main(%x0: {KIND}) -> {KIND} {{
      %zeros = arith.constant dense<0.0> : {KIND}
      {steps} return %x{len(keys)} : {KIND}
    }}"""
    return [site.label.layer for site in stats(compiled(text, "flow")).dispatches]


@pytest.mark.parametrize(
    ("keys", "layers"),
    [
        (["onnx__Conv_193", "onnx::Conv_196", "fc.weight"], [None, None, "fc"]),
        (["embeddings.weight", "onnx__MatMul_7", "onnx__MatMul_8"], ["embeddings", None, None]),
        (["embeddings.weight", "onnx__MatMul_7", "head.weight"], ["embeddings", None, "head"]),
        (["layers.3.up.weight", "onnx__MatMul_7", "layers.3.down.weight"], ["layers.3"] * 3),
    ],
)
def test_nameless_weights_take_a_layer_only_from_the_block_around_them(keys, layers):
    assert layers_of_chain(*keys) == layers
