"""Small ONNX models with named nodes, for comparing with ONNX Runtime."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

ROWS, WIDTH = 16, 32
X = np.random.default_rng(1).standard_normal((ROWS, WIDTH), np.float32)


class Graph:
    """Builds a model from `x` to the value of its last node. Each value has the name of its node."""

    def __init__(self):
        self.nodes, self.weights = [], []
        self._random = np.random.default_rng(0)

    def constant(self, values, dtype=np.float32):
        self.weights.append(numpy_helper.from_array(np.asarray(values, dtype), f"constant{len(self.weights)}"))
        return self.weights[-1].name

    def normal(self, *shape, scale=1.0):
        return scale * self._random.standard_normal(shape)

    def add(self, name, op, *inputs, outputs=1, **attributes):
        names = [f"{name}:{number}" for number in range(outputs)]
        self.nodes.append(helper.make_node(op, inputs, names, name, **attributes))
        return names if outputs > 1 else names[0]

    def save(self, path, **options):
        first = helper.make_tensor_value_info("x", TensorProto.FLOAT, X.shape)
        last = helper.make_tensor_value_info(self.nodes[-1].output[0], TensorProto.FLOAT, X.shape)
        opsets = [helper.make_opsetid(domain, 1 if domain else 21) for domain in {"", *(n.domain for n in self.nodes)}]
        graph = helper.make_graph(self.nodes, "main", [first], [last], self.weights)
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path, **options)
        return path


def gated(changed=None, factor=1.02, is_fused=False):
    """Three layers of a MatMul, a bias and `x * sigmoid(1.702 x)`. The constant of the node `changed` is scaled."""
    graph, value = Graph(), "x"

    def with_constant(name, op, operand, values):
        return graph.add(name, op, operand, graph.constant(values * (factor if name == changed else 1)))

    for layer in range(3):
        value = with_constant(f"/{layer}/MatMul", "MatMul", value, graph.normal(WIDTH, WIDTH, scale=0.25))
        value = with_constant(f"/{layer}/Bias", "Add", value, graph.normal(WIDTH))
        if is_fused:
            value = graph.add(f"/{layer}/QuickGelu", "QuickGelu", value, domain="com.microsoft", alpha=1.702)
        else:
            gate = graph.add(f"/{layer}/Sigmoid", "Sigmoid", with_constant(f"/{layer}/Scale", "Mul", value, 1.702))
            value = graph.add(f"/{layer}/Gate", "Mul", value, gate)
    return graph


def chaotic(changed=None):
    """Layers of `sin(x @ w)` whose weights are so large that the last has nothing but enlarged rounding."""
    graph, value = Graph(), "x"
    for layer in range(12):
        weights = graph.normal(WIDTH, WIDTH) * (1.001 if layer == changed else 1)
        value = graph.add(
            f"/{layer}/Sin", "Sin", graph.add(f"/{layer}/MatMul", "MatMul", value, graph.constant(weights))
        )
    return graph


def with_ties():
    """Layers whose products lie on a grid, so that many are just halfway between two steps of the next quantisation."""
    graph, value = Graph(), "x"
    for layer in range(3):
        grid = graph.constant(0.03), graph.constant(128, np.uint8)
        steps = graph.add(f"/{layer}/Quantize", "QuantizeLinear", value, *grid)
        value = graph.add(f"/{layer}/Dequantize", "DequantizeLinear", steps, *grid)
        weights = graph.constant(graph.normal(WIDTH, WIDTH, scale=40).clip(-127, 127), np.int8)
        weights = graph.add(f"/{layer}/Weights", "DequantizeLinear", weights, graph.constant(0.005))
        value = graph.add(f"/{layer}/MatMul", "MatMul", value, weights)
    return graph


def quantised(changed=None):
    """Layers that quantise their input dynamically, and multiply it by signed bytes that fill their range."""
    graph, value = Graph(), "x"
    for layer in range(3):
        quantised, scale, zero = graph.add(f"/{layer}/Quantize", "DynamicQuantizeLinear", value, outputs=3)
        weights = graph.constant(graph.normal(WIDTH, WIDTH, scale=90).clip(-127, 127), np.int8)
        product = graph.add(f"/{layer}/MatMul", "MatMulInteger", quantised, weights, zero, graph.constant(0, np.int8))
        product = graph.add(f"/{layer}/Cast", "Cast", product, to=TensorProto.FLOAT)
        scales = graph.constant(np.full(WIDTH, 0.00202 if layer == changed else 0.002))
        value = graph.add(f"/{layer}/Rescale", "Mul", product, graph.add(f"/{layer}/Scales", "Mul", scale, scales))
        value = graph.add(f"/{layer}/Tanh", "Tanh", value)
    return graph
