"""The product with a weight that is quantised in blocks, as one linalg op that reads the packed weight.

Given the dequantisation as an op of its own, IREE would expand the weight to floats when the module is loaded.
"""

from collections.abc import Sequence
from typing import NamedTuple

BLOCK_PRODUCT = "BlockProduct"
"""What the op is called while it is a node of the graph."""


class TensorType(NamedTuple):
    sizes: list[str]
    element: str
    """Without a sign, as linalg takes it."""
    is_signed: bool

    def __str__(self) -> str:
        return f"tensor<{'x'.join([*self.sizes, self.element])}>"


def block_product(inputs: Sequence[TensorType], result: TensorType, has_columns_first: int, usual_zero: int) -> str:
    """Returns a function of the rows, the weight, a scale for each block, and perhaps a zero point for each.

    `m` counts rows, `n` columns, `b` blocks, and `k` the elements of a block.
    """
    rows, weight, *parameters = inputs
    real, sign = result.element, "s" if weight.is_signed else "u"
    of_weight, of_block = ("n, b, k", "n, b") if has_columns_first else ("b, k, n", "b, n")
    axes = ["m, b, k", of_weight, *[of_block] * len(parameters), "m, n"]
    tensors = ["%rows", "%weight", "%scales", "%zeros"][: len(inputs)]
    scalars = [f"{name}: {tensor.element}" for name, tensor in zip(("%x", "%packed", "%scale", "%zero"), inputs)]
    return f"""
    func.func @product({", ".join(f"{name}: {tensor}" for name, tensor in zip(tensors, inputs))}) -> {result} {{
      {"" if "%zeros" in tensors else f"%zero = arith.constant {usual_zero}.0 : {real}"}
      %first = arith.constant 0 : index
      %count = tensor.dim %rows, %first : {rows}
      %empty = tensor.empty({"%count" if "?" in result.sizes else ""}) : {result}
      %nothing = arith.constant 0.0 : {real}
      %start = linalg.fill ins(%nothing : {real}) outs(%empty : {result}) -> {result}
      %result = linalg.generic {{
          indexing_maps = [{", ".join(f"affine_map<(m, n, b, k) -> ({used})>" for used in axes)}],
          iterator_types = ["parallel", "parallel", "reduction", "reduction"]}}
          ins({", ".join(tensors)} : {", ".join(map(str, inputs))}) outs(%start : {result}) {{
      ^bb0({", ".join(scalars)}, %sum: {real}):
        %integer = arith.ext{sign}i %packed : {weight.element} to i32
        %real = arith.{sign}itofp %integer : i32 to {real}
        %centered = arith.subf %real, %zero : {real}
        %scaled = arith.mulf %centered, %scale : {real}
        %product = arith.mulf %x, %scaled : {real}
        %next = arith.addf %product, %sum : {real}
        linalg.yield %next : {real}
      }} -> {result}
      return %result : {result}
    }}"""
