"""Pretrained models as input programs, each in the forms between which a piece of advice chooses."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import torch
import transformers
from huggingface_hub import hf_hub_download
from iree.turbine import aot
from torch import nn

from benchmarks.measuring import call
from benchmarks.pretrained import SMOLLM2

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TOKENS = 128
DECODER_LAYERS = 4
CACHE_LENGTH = 2048
_LARGEST_HALF = 65504.0


class Export(NamedTuple):
    """An input program, and the flags with which IREE's tools call it."""

    path: Path
    call_flags: list[str]
    result_count: int = 1


def _input_flags(path: Path, inputs: list[np.ndarray]) -> list[str]:
    files = [path.with_suffix(f".{position}.npy") for position in range(len(inputs))]
    for file, values in zip(files, inputs):
        np.save(file, values)
    return [f"--input=@{file}" for file in files]


def _exported(network: nn.Module, inputs: list[torch.Tensor], path: Path) -> Export:
    weights = path.with_suffix(".irpa")
    aot.externalize_module_parameters(network.eval())
    aot.save_module_parameters(weights, network)
    aot.export(network, *inputs).save_mlir(path)
    flags = _input_flags(path, [tensor.numpy() for tensor in inputs])
    return Export(path, ["--function=main", f"--parameters=model={weights}", *flags])


def _token_ids() -> np.ndarray:
    return np.random.default_rng(0).integers(1000, 30_000, (1, TOKENS))


class _Encoder(nn.Module):
    def __init__(self, attention: str) -> None:
        super().__init__()
        self.bert = transformers.AutoModel.from_pretrained(MINILM, attn_implementation=attention)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.bert.encoder(self.bert.embeddings(ids)).last_hidden_state


def minilm(folder: Path, attention: str = "eager") -> Export:
    """Returns MiniLM as iree-turbine exports it from PyTorch."""
    return _exported(_Encoder(attention), [torch.from_numpy(_token_ids())], folder / f"minilm_{attention}.mlir")


def _published_minilm(file: str) -> onnx.ModelProto:
    model = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}"))
    for value in (*model.graph.input, *model.graph.output):
        for axis, size in zip(value.type.tensor_type.shape.dim, (1, TOKENS)):
            axis.dim_value = size
    del model.graph.value_info[:]
    model.graph.name = "main"
    return onnx.version_converter.convert_version(model, 17)


def _imported(model: onnx.ModelProto, path: Path) -> Export:
    weights = path.with_suffix(".irpa")
    onnx.save(model, path.with_suffix(".onnx"))
    external = "--externalize-params", f"--save-params-to={weights}"
    call("iree-import-onnx", path.with_suffix(".onnx"), *external, "-o", path)
    ids = _token_ids()
    flags = _input_flags(path, [ids, np.ones_like(ids), np.zeros_like(ids)])
    return Export(path, ["--function=main", f"--parameters=model={weights}", *flags])


def minilm_int8(folder: Path) -> Export:
    """Returns its publisher's quantised MiniLM."""
    return _imported(_published_minilm("model_quantized.onnx"), folder / "minilm_int8.mlir")


def guarded_minilm(folder: Path, is_branch: bool) -> Export:
    """Returns MiniLM with its result scaled down if it overflows f16, a check like those in Whisper and T5."""
    model = _published_minilm("model.onnx")
    result = model.graph.output[0]
    typed = f"float[1, {TOKENS}, {result.type.tensor_type.shape.dim[2].dim_value}]"
    branch = f"""guarded = If (overflows) <
        then_branch = scaling () => ({typed} scaled) {{ scaled = Div ({result.name}, peak) }},
        else_branch = keeping () => ({typed} kept) {{ kept = Identity ({result.name}) }}>"""
    select = f"scaled = Div ({result.name}, peak) guarded = Where (overflows, scaled, {result.name})"
    guard = onnx.parser.parse_graph(f"""guard () => ({typed} guarded) {{
        largest = Constant <value = float {{{_LARGEST_HALF}}}> ()
        peak = ReduceMax <keepdims = 0> ({result.name})
        overflows = Greater (peak, largest)
        {branch if is_branch else select}
    }}""")
    model.graph.node.extend(guard.node)
    result.name = "guarded"
    return _imported(model, folder / f"minilm_guarded_{is_branch}.mlir")


class _DecoderStep(nn.Module):
    """One token through the first layers of SmolLM2. The keys and values of each layer are arguments."""

    def __init__(self, is_in_place: bool) -> None:
        super().__init__()
        model = transformers.AutoModel.from_pretrained(SMOLLM2, dtype=torch.float32)
        self.layers = model.layers[:DECODER_LAYERS]
        self.config = model.config
        self.is_in_place = is_in_place

    def forward(self, state: torch.Tensor, position: torch.Tensor, *caches: torch.Tensor) -> tuple[torch.Tensor, ...]:
        groups, depth = self.config.num_key_value_heads, self.config.head_dim
        longer = []
        for layer, keys, values in zip(self.layers, caches[::2], caches[1::2]):
            attention = layer.self_attn
            normed = layer.input_layernorm(state)
            keys = self._with_row(keys, attention.k_proj(normed).view(groups, 1, depth), position)
            values = self._with_row(values, attention.v_proj(normed).view(groups, 1, depth), position)
            scores = attention.q_proj(normed).view(groups, -1, depth) @ keys.transpose(1, 2) * depth**-0.5
            if self.is_in_place:
                scores = scores.masked_fill(torch.arange(keys.shape[1]) > position, -torch.inf)
            else:
                longer += [keys, values]
            state = state + attention.o_proj((scores.softmax(-1) @ values).view(1, -1))
            state = state + layer.mlp(layer.post_attention_layernorm(state))
        return state, *longer

    def _with_row(self, cache: torch.Tensor, row: torch.Tensor, position: torch.Tensor) -> torch.Tensor:
        if not self.is_in_place:
            return torch.cat([cache, row], 1)
        cache[:, position] = row
        return cache


def decoder_step(folder: Path, is_in_place: bool) -> Export:
    """Returns a step whose cache is half full, as it is on average. In place, the cache has its whole length."""
    network = _DecoderStep(is_in_place)
    config = network.config
    generator = torch.Generator().manual_seed(0)
    filled = CACHE_LENGTH // 2 - 1
    state = torch.randn(1, config.hidden_size, generator=generator)
    shape = config.num_key_value_heads, CACHE_LENGTH, config.head_dim
    caches = [torch.randn(shape, generator=generator) for _ in range(2 * DECODER_LAYERS)]
    if not is_in_place:
        caches = [cache[:, :filled].contiguous() for cache in caches]
    export = _exported(network, [state, torch.tensor([filled]), *caches], folder / f"step_{is_in_place}.mlir")
    return export if is_in_place else export._replace(result_count=1 + len(caches))
