"""Rewrites the ONNX nodes that ONNX Runtime computes only roughly, so that it gives what the model defines."""

from collections.abc import Mapping

import onnx
from onnx import TensorProto, helper

# The positions of the weights and of their zero point among the inputs of a product of bytes.
_BYTE_PRODUCTS = {
    "MatMulInteger": (1, 3),
    "QLinearMatMul": (3, 5),
    "QLinearConv": (3, 5),
    "QGemm": (3, 5),
    "DynamicQuantizeMatMul": (1, 3),
    "MatMulIntegerToFloat": (1, 5),
}
_UNSIGNED_OFFSET = 128


def exact_form(node: onnx.NodeProto, elements: Mapping[str, int]) -> list[onnx.NodeProto]:
    """Returns nodes that compute what one does. `elements` are the types of its inputs."""
    copy = onnx.NodeProto()
    copy.CopyFrom(node)
    if node.op_type == "MatMulNBits":
        for attribute in filter(lambda attribute: attribute.name == "accuracy_level", copy.attribute):
            attribute.i = 0  # A higher level lets it quantise the activations too.
    if node.op_type not in _BYTE_PRODUCTS:
        return [copy]
    weights, zero_point = _BYTE_PRODUCTS[node.op_type]
    if elements.get(node.input[0]) == TensorProto.INT8 or elements.get(node.input[weights]) != TensorProto.INT8:
        return [copy]
    # Without VNNI, its products of unsigned and signed bytes saturate at 16 bits. Those of unsigned bytes do not.
    copy.input.extend([""] * (zero_point + 1 - len(copy.input)))
    prefix = f"{node.output[0]} unsigned"
    offset = helper.make_tensor("offset", TensorProto.INT32, [], [_UNSIGNED_OFFSET])
    nodes = [helper.make_node("Constant", [], [f"{prefix} offset"], value=offset)]
    for position in (weights, zero_point):
        shifted = f"{prefix} offset"
        if signed := copy.input[position]:
            wide, shifted = f"{prefix} wide {position}", f"{prefix} shifted {position}"
            nodes.append(helper.make_node("Cast", [signed], [wide], to=TensorProto.INT32))
            nodes.append(helper.make_node("Add", [wide, f"{prefix} offset"], [shifted]))
        copy.input[position] = f"{prefix} {position}"
        nodes.append(helper.make_node("Cast", [shifted], [copy.input[position]], to=TensorProto.UINT8))
    return [*nodes, copy]
