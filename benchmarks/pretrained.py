"""ONNX files with static sizes and pretrained weights from Hugging Face, each with an input.

MiniLM is its publisher's export. The other graphs are built here, node by node.
"""

import json
from pathlib import Path
from typing import NamedTuple

import ml_dtypes  # noqa: F401  (It lets safetensors read bf16.)
import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization
from safetensors.numpy import load_file

MINILM_TOKENS = 128
SMOLLM2_TOKENS = 32
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
_OPSET = 17


class Model(NamedTuple):
    name: str
    path: Path
    inputs: dict[str, np.ndarray]

    def input_flags(self) -> list[str]:
        """Saves the inputs beside the model, and returns the flags that name them."""
        paths = [self.path.with_suffix(f".{name}.npy") for name in self.inputs]
        for path, values in zip(paths, self.inputs.values()):
            np.save(path, values)
        return [f"--input=@{path}" for path in paths]


class Graph:
    """An ONNX graph that is being built. An operand is the name of a value, or an array."""

    def __init__(self) -> None:
        self.scope = ""
        self._nodes = []
        self._weights = []

    def op(self, kind: str, *operands: str | np.ndarray, **attributes: object) -> str:
        name = f"/{self.scope}/{kind}_{len(self._nodes)}"
        names = [operand if isinstance(operand, str) else self._weight(operand) for operand in operands]
        self._nodes.append(helper.make_node(kind, names, [name], name, **attributes))
        return name

    def _weight(self, values: np.ndarray) -> str:
        self._weights.append(numpy_helper.from_array(np.asarray(values), f"{self.scope}.weight{len(self._weights)}"))
        return self._weights[-1].name

    def save(self, model: Model, result: str, shape: tuple[int, ...]) -> Model:
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(values.dtype), values.shape)
            for name, values in model.inputs.items()
        ]
        output = helper.make_tensor_value_info(result, TensorProto.FLOAT, shape)
        graph = helper.make_graph(self._nodes, "main", inputs, [output], self._weights)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=9), model.path)
        return model


def minilm(folder: Path) -> Model:
    model = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    for value in (*model.graph.input, *model.graph.output):
        for axis, size in zip(value.type.tensor_type.shape.dim, (1, MINILM_TOKENS)):
            axis.dim_value = size
    model.graph.name = "main"
    onnx.save(model, folder / "minilm.onnx")
    ids = np.random.default_rng(0).integers(1000, 30_000, (1, MINILM_TOKENS))
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    return Model("MiniLM", folder / "minilm.onnx", inputs)


def resnet18(folder: Path) -> Model:
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    graph = Graph()

    def convolution(value: str, name: str, norm: str, stride: int) -> str:
        """The batch norm is folded in, as exporters do."""
        graph.scope = name
        scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        bias = weights[f"{norm}.bias"] - scale * weights[f"{norm}.running_mean"]
        filters = weights[f"{name}.weight"] * scale[:, None, None, None]
        return graph.op("Conv", value, filters, bias, strides=[stride] * 2, pads=[filters.shape[-1] // 2] * 4)

    value = graph.op("Relu", convolution("image", "conv1", "bn1", 2))
    value = graph.op("MaxPool", value, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{stage}.{number}" for stage in range(1, 5) for number in range(2)):
        shrinks = f"{block}.downsample.0.weight" in weights
        inner = graph.op("Relu", convolution(value, f"{block}.conv1", f"{block}.bn1", 2 if shrinks else 1))
        inner = convolution(inner, f"{block}.conv2", f"{block}.bn2", 1)
        if shrinks:
            value = convolution(value, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        value = graph.op("Relu", graph.op("Add", inner, value))
    graph.scope = "fc"
    features = graph.op("Flatten", graph.op("GlobalAveragePool", value))
    logits = graph.op("Gemm", features, weights["fc.weight"], weights["fc.bias"], transB=1)
    return graph.save(Model("ResNet-18", folder / "resnet18.onnx", {"image": _image(0)}), logits, (1, 1000))


def _image(seed: int) -> np.ndarray:
    """Returns blocks of colour with some noise."""
    generator = np.random.default_rng(seed)
    blocks = generator.normal(size=(1, 3, 14, 14)).repeat(16, axis=2).repeat(16, axis=3)
    return (blocks + 0.1 * generator.normal(size=blocks.shape)).astype(np.float32)


def resnet18_int8(folder: Path) -> Model:
    """Returns ResNet-18 as ONNX Runtime quantises it."""

    class Images(quantization.CalibrationDataReader):
        images = ({"image": _image(seed)} for seed in range(8))

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.images, None)

    original = resnet18(folder)
    quantization.quantize_static(original.path, folder / "resnet18_int8.onnx", Images())
    return Model("ResNet-18 in int8", folder / "resnet18_int8.onnx", original.inputs)


def smollm2(folder: Path) -> Model:
    """Returns the logits of a prompt's last token, in f32."""
    config = json.loads(Path(hf_hub_download(SMOLLM2, "config.json")).read_text())
    stored = load_file(hf_hub_download(SMOLLM2, "model.safetensors"))
    weights = {name.removeprefix("model.").removesuffix(".weight"): stored[name].astype(np.float32) for name in stored}
    graph = Graph()
    tokens = SMOLLM2_TOKENS
    groups = config["num_key_value_heads"]
    depth = config["hidden_size"] // config["num_attention_heads"]
    angles = np.tile(np.outer(np.arange(tokens), config["rope_theta"] ** -(np.arange(0, depth, 2) / depth)), 2)
    mask = np.triu(np.full((tokens, tokens), -np.inf, np.float32), 1)

    def normed(value: str, name: str) -> str:
        graph.scope = name
        mean_square = graph.op("ReduceMean", graph.op("Mul", value, value), axes=[-1])
        scaled = graph.op(
            "Div", value, graph.op("Sqrt", graph.op("Add", mean_square, np.float32(config["rms_norm_eps"])))
        )
        return graph.op("Mul", scaled, weights[name])

    def linear(value: str, name: str) -> str:
        graph.scope = name
        return graph.op("MatMul", value, weights[name].T)

    def heads(value: str, name: str) -> str:
        split = graph.op("Reshape", linear(value, name), np.array([tokens, groups, -1, depth]))
        return graph.op("Transpose", split, perm=[1, 2, 0, 3])

    def rotated(value: str) -> str:
        low, high = (
            graph.op("Slice", value, np.array([start]), np.array([start + depth // 2]), np.array([3]))
            for start in (0, depth // 2)
        )
        turned = graph.op("Mul", graph.op("Concat", graph.op("Neg", high), low, axis=3), np.float32(np.sin(angles)))
        return graph.op("Add", graph.op("Mul", value, np.float32(np.cos(angles))), turned)

    def attention(value: str, name: str) -> str:
        queries = rotated(heads(value, f"{name}.q_proj"))
        keys = rotated(heads(value, f"{name}.k_proj"))
        values = heads(value, f"{name}.v_proj")
        graph.scope = name
        scores = graph.op("MatMul", queries, graph.op("Transpose", keys, perm=[0, 1, 3, 2]))
        shares = graph.op("Softmax", graph.op("Add", graph.op("Mul", scores, np.float32(depth**-0.5)), mask))
        mixed = graph.op("Transpose", graph.op("MatMul", shares, values), perm=[2, 0, 1, 3])
        return linear(graph.op("Reshape", mixed, np.array([tokens, -1])), f"{name}.o_proj")

    def perceptron(value: str, name: str) -> str:
        gate = linear(value, f"{name}.gate_proj")
        gate = graph.op("Mul", gate, graph.op("Sigmoid", gate))
        return linear(graph.op("Mul", gate, linear(value, f"{name}.up_proj")), f"{name}.down_proj")

    graph.scope = "embed_tokens"
    state = graph.op("Gather", weights["embed_tokens"], "input_ids")
    for layer in (f"layers.{number}" for number in range(config["num_hidden_layers"])):
        state = graph.op("Add", state, attention(normed(state, f"{layer}.input_layernorm"), f"{layer}.self_attn"))
        state = graph.op("Add", state, perceptron(normed(state, f"{layer}.post_attention_layernorm"), f"{layer}.mlp"))
    last = graph.op("Slice", state, np.array([tokens - 1]), np.array([tokens]))
    logits = linear(normed(last, "norm"), "embed_tokens")

    ids = np.random.default_rng(0).integers(1000, 30_000, tokens)
    path = folder / "smollm2.onnx"
    return graph.save(Model("SmolLM2", path, {"input_ids": ids}), logits, (1, config["vocab_size"]))
