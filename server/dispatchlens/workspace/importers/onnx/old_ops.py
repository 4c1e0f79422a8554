"""Expansions of old ops that no single recent op equals."""

import numpy as np

from dispatchlens.workspace.importers.onnx.building import Builder, Expansion, Operand, Value
from dispatchlens.workspace.importers.onnx.graphs import OWN_DOMAIN
from dispatchlens.workspace.importers.onnx.opsets import OLD_NEAREST_RESIZE


def _nearest_resize(b: Builder, x: Value, roi: Value | None = None, scales: Value | None = None) -> Value:
    """Opset 10 rounds a position up along an axis that shrinks, and down along one that grows."""
    assert scales
    steps: dict[str, Operand]
    if stored := b.stored(scales):
        factors = {"ceil": np.minimum(stored.array(), 1), "floor": np.maximum(stored.array(), 1)}
        steps = {rounding: step for rounding, step in factors.items() if (step != 1).any()}
    else:
        steps = {"ceil": b.op("Min", scales, 1), "floor": b.op("Max", scales, 1)}
    for rounding, step in steps.items():
        x = b.op("Resize", x, None, step, nearest_mode=rounding, coordinate_transformation_mode="asymmetric")
    return x


EXPANSIONS: dict[tuple[str, str], Expansion] = {(OWN_DOMAIN, OLD_NEAREST_RESIZE): _nearest_resize}
