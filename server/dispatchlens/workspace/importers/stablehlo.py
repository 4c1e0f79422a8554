"""StableHLO's portable artifacts, which `jax.export` writes: bytecode in the dialect vhlo, which IREE compiles."""

import re
import struct

from dispatchlens.workspace.importers import ImportedModel, ModelNode, ModelValue
from dispatchlens_grammar.origins import name_of
from dispatchlens_grammar.tree import Chunk
from dispatchlens_grammar.values.patterns import split_list

_HEADER = re.compile(rb"ML\xefR.StableHLO_v(\d+(?:\.\d+)*)\0", re.DOTALL)
_MODULE_SLOT = 30  # Of the field `mlir_module_serialized`, in the flatbuffer of a `jax.export.Exported`.
_FUNCTION = "vhlo.func_v1"
_PRIVATE = 'sym_visibility = #vhlo.string_v1<"private">'
_SIGNATURE = re.compile(r"[^(]*\((?P<arguments>.*)\) -> \((?P<results>.*?)\) \{")
_TENSOR = re.compile(r"!vhlo\.tensor_v1<(?P<sizes>(?:[\d?]+x)*)!vhlo\.(?P<element>\w+)_v1>")
_NUMPY_PREFIXES = {"f": "float", "bf": "bfloat", "i": "int", "ui": "uint"}


def artifact_in(content: bytes) -> bytes | None:
    """Returns the portable artifact that a file is, or that it holds as a serialized `jax.export.Exported`."""
    if _HEADER.match(content):
        return content
    if b"\0" not in content[:4]:  # A flatbuffer starts with a small offset.
        return None
    from flatbuffers.table import Table

    try:
        exported = Table(content, struct.unpack_from("<I", content)[0])
        field = exported.Offset(_MODULE_SLOT)
        start, length = exported.Vector(field), exported.VectorLen(field)
    except (struct.error, TypeError):  # An offset leads out of the file.
        return None
    return content[start : start + length] if field and _HEADER.match(content, start) else None


def version_of(artifact: bytes) -> str:
    """Returns the version of StableHLO that an artifact was written for."""
    header = _HEADER.match(artifact)
    return header[1].decode() if header else "unknown"


def as_model(chunk: Chunk) -> ImportedModel | None:
    """Returns a printed artifact as a model, if it has one public function on tensors, and names for its ops."""
    ops = list(chunk.walk())
    public = [op for op in ops if op.name == _FUNCTION and _PRIVATE not in op.own_text()]
    if len(public) != 1:
        return None
    head, *_ = (segment for _, segment in public[0].own_segments())
    signature = _SIGNATURE.match(head.decode("latin-1").rstrip(" {") + " {")
    if signature is None:
        return None
    inputs, outputs = _values(signature["arguments"], "arg"), _values(signature["results"], "result")
    nodes = {
        name: ModelNode(op.name.removeprefix("vhlo.").rpartition("_v")[0], layer="", outputs=[])
        for op in ops
        if op.name.startswith("vhlo.") and op.name != _FUNCTION and (name := name_of(op))
    }
    if inputs is None or outputs is None or not nodes:
        return None
    return ImportedModel(
        framework="stablehlo",
        text=chunk.document.text[:].decode(),
        inputs=inputs,
        outputs=outputs,
        nodes=nodes,
        weights_path=None,
        data_files=[],
    )


def _values(listing: str, name_prefix: str) -> list[ModelValue] | None:
    values = []
    for position, entry in enumerate(split_list(listing)):
        if (tensor := _TENSOR.search(entry)) is None:
            return None
        dimensions: list[int | str] = ["" if size == "?" else int(size) for size in tensor["sizes"].split("x")[:-1]]
        values.append(ModelValue(f"{name_prefix}{position}", dimensions, _numpy_name(tensor["element"])))
    return values


def _numpy_name(element: str) -> str:
    """Returns `uint8` for `ui8`, `float8_e5m2` for `f8E5M2`, and `bool` as it is."""
    number = re.fullmatch(r"(b?f|u?i)(\d+)(\w*)", element)
    if number is None:
        return element
    kind, bits, variant = number.groups()
    return f"{_NUMPY_PREFIXES[kind]}{bits}_{variant.lower()}".rstrip("_")
