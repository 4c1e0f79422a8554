"""Pretrained models as ONNX files, each with an input.

Each is its publisher's export, or what `torch.onnx.export` and ONNX Runtime's quantisers make of its checkpoint.
"""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnxruntime import quantization

MINILM_TOKENS = 128
SMOLLM2_TOKENS = 32
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
_PHONEMES = "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps."
_OPSET = 21


class Model(NamedTuple):
    name: str
    path: Path
    inputs: dict[str, np.ndarray]
    largest_error: float = 1e-3
    """How far two right runtimes may lie apart, as a share of the result's norm."""

    def input_flags(self) -> list[str]:
        """Saves the inputs beside the model, and returns the flags that name them."""
        paths = [self.path.with_suffix(f".{name}.npy") for name in self.inputs]
        for path, values in zip(paths, self.inputs.values()):
            np.save(path, values)
        return [f"--input=@{path}" for path in paths]


def _tokens(count: int) -> np.ndarray:
    return np.random.default_rng(0).integers(1000, 30_000, (1, count))


def _image(seed: int = 0) -> np.ndarray:
    """Returns blocks of colour with some noise."""
    generator = np.random.default_rng(seed)
    blocks = generator.normal(size=(1, 3, 14, 14)).repeat(16, axis=2).repeat(16, axis=3)
    return (blocks + 0.1 * generator.normal(size=blocks.shape)).astype(np.float32)


def _published_minilm(file: str, path: Path) -> dict[str, np.ndarray]:
    """Saves an export with its sizes fixed, and returns its inputs."""
    model = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}"))
    for value in (*model.graph.input, *model.graph.output):
        for axis, size in zip(value.type.tensor_type.shape.dim, (1, MINILM_TOKENS)):
            axis.dim_value = size
    del model.graph.value_info[:]  # They have the dynamic sizes.
    model.graph.name = "main"
    onnx.save(model, path)
    ids = _tokens(MINILM_TOKENS)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def minilm(folder: Path) -> Model:
    path = folder / "minilm.onnx"
    return Model("MiniLM", path, _published_minilm("model.onnx", path))


def minilm_int8(folder: Path) -> Model:
    """Dynamic quantisation enlarges a difference in the last place to a tenth of the result."""
    path = folder / "minilm_int8.onnx"
    return Model("MiniLM, dynamic int8", path, _published_minilm("model_quantized.onnx", path), largest_error=0.2)


def piper(folder: Path) -> Model:
    """Returns a voice that says a short sentence. Its noise is turned off, so that runtimes can be compared."""
    model, settings = (hf_hub_download("rhasspy/piper-voices", _VOICE + suffix) for suffix in ("", ".json"))
    numbers = json.loads(Path(settings).read_text("utf-8"))["phoneme_id_map"]
    ids = np.array([[number for symbol in "_".join(f"^{_PHONEMES}$") for number in numbers[symbol]]])
    inputs = {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.float32([0, 1, 0])}
    return Model("A piper voice", Path(shutil.copy(model, folder / "piper.onnx")), inputs)


def _exported(kind: str, checkpoint: str, values: np.ndarray, path: Path, **options: object) -> dict[str, np.ndarray]:
    """Exports a model of transformers with its first output, and returns its inputs. `options` go to its call."""
    import torch
    import transformers

    class FirstOutput(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = getattr(transformers, kind).from_pretrained(checkpoint, dtype=torch.float32)

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return self.model(x, **options)[0]

    example = (torch.from_numpy(values),)
    torch.onnx.export(FirstOutput().eval(), example, path, opset_version=_OPSET, external_data=False, verbose=False)
    return {"x": values}


def _for_quantizer(path: Path) -> onnx.ModelProto:
    """Returns a model without the exporter's inner shapes, which the quantisers infer again and may disagree with."""
    model = onnx.load(path)
    del model.graph.value_info[:]
    return model


def resnet18(folder: Path) -> Model:
    path = folder / "resnet18.onnx"
    return Model("ResNet-18", path, _exported("AutoModelForImageClassification", "microsoft/resnet-18", _image(), path))


def resnet18_int8(folder: Path) -> Model:
    class Images(quantization.CalibrationDataReader):
        images = ({"x": _image(seed)} for seed in range(8))

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.images, None)

    original, path = resnet18(folder), folder / "resnet18_int8.onnx"
    quantization.quantize_static(_for_quantizer(original.path), path, Images())
    return Model("ResNet-18, static int8", path, original.inputs, largest_error=0.1)


def vit(folder: Path) -> Model:
    path = folder / "vit.onnx"
    inputs = _exported("AutoModelForImageClassification", "google/vit-base-patch16-224", _image(), path)
    return Model("ViT-B/16", path, inputs)


def smollm2(folder: Path, tokens: int = SMOLLM2_TOKENS) -> Model:
    """Returns the logits of a prompt's last token."""
    path = folder / "smollm2.onnx"
    inputs = _exported("AutoModelForCausalLM", SMOLLM2, _tokens(tokens), path, use_cache=False, logits_to_keep=1)
    return Model("SmolLM2, a prompt", path, inputs)


def smollm2_int4(folder: Path) -> Model:
    """Returns one token without a cache, with weights in blocks of 32."""
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    original, path = smollm2(folder, tokens=1), folder / "smollm2_int4.onnx"
    model = _for_quantizer(original.path)
    quantizer = MatMulNBitsQuantizer(model, block_size=32, is_symmetric=True, quant_format=quantization.QuantFormat.QDQ)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))
    return Model("SmolLM2, a token in int4", path, original.inputs)


MODELS: dict[str, Callable[[Path], Model]] = {
    make.__name__: make for make in (minilm, minilm_int8, resnet18, resnet18_int8, vit, smollm2, smollm2_int4, piper)
}
