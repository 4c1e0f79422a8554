"""Reads the name of a layer out of the key of a parameter, or out of the name of a node or a scope."""

import itertools
import re

# What exporters put before, and after, the names that a model's author chose.
_WRAPPER = re.compile(r"model|module|params|_orig_mod|__auto|\w+\(.*\)")
_TENSOR_ROLES = ("weight", "kernel")
_GENERATED_KEY = re.compile(r"onnx(?:::|__)|_*(?:val|const(?:ant)?|hoisted|initializer)[_\d]", re.IGNORECASE)


def is_meaningful(key: str) -> bool:
    """Returns whether a parameter was named by the model, and not numbered by an exporter."""
    return not _GENERATED_KEY.match(key) and not key.isdigit()


def weight_name(key: str) -> str:
    """Returns `layers.7.mlp.down_proj` for `model.layers.7.mlp.down_proj.weight`."""
    parts = _parts_of(key)
    return ".".join(parts[:-1] if len(parts) > 1 and parts[-1] in _TENSOR_ROLES else parts)


def layer_name(path: str) -> str | None:
    """Returns `layers.7` for a weight or a node in that layer. A name that is no path says nothing of its layer."""
    *scopes, _ = _parts_of(path)
    for is_numbered in (str.isdigit, lambda scope: scope[-1].isdigit()):
        for position, scope in enumerate(scopes):
            if is_numbered(scope):
                return ".".join(scopes[: position + 1])
    return ".".join(scopes[:2]) or None


def is_block(layer: str) -> bool:
    """Returns whether a layer is one of a numbered stack, such as `layers.7`."""
    return layer[-1].isdigit()


def _parts_of(path: str) -> list[str]:
    scopes = [scope for scope in path.split("/") if scope]
    # PyTorch names a member of a container after it, as in `/layer1/layer1.0/conv1/Conv`.
    distinct = [scope for scope, inner in itertools.pairwise([*scopes, ""]) if not inner.startswith(f"{scope}.")]
    parts = [part for scope in distinct for part in scope.split(".") if part] or [path]
    return [*itertools.dropwhile(_WRAPPER.fullmatch, parts[:-1]), parts[-1]]
