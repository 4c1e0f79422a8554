"""Pretrained models on IREE's runtime: stock, with its best flags, and optimised, beside ONNX Runtime."""

import os
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime

from benchmarks import pretrained
from benchmarks.measuring import IREE, best_of, compile_to, iree_ns, lens_json, seconds, table
from benchmarks.pretrained import Model
from dispatchlens.workspace.access import Access
from dispatchlens.workspace.settings import Settings
from dispatchlens.workspace.sources import open_source
from dispatchlens_analyses.units import duration

THREADS = os.cpu_count()
_BUDGET = 60
_LARGEST_ERROR = 0.05  # Beside ONNX Runtime, which rounds an int8 model in other places than IREE does.


def _row(model: Model) -> tuple[str, ...]:
    optimized = model.path.with_suffix(".vmfb")
    search = (f"--threads={THREADS}", f"--budget={_BUDGET}", "--output", optimized)
    report = lens_json("optimize", model.path, *model.input_flags(), *search)
    flags = ["--function=main", *model.input_flags(), f"--parameters=model={optimized.with_suffix('.irpa')}"]

    source = model.path.with_suffix(".mlir")
    source.write_text(open_source(str(model.path), Settings(), Access(may_execute=True)).model.text)
    irees_own = (trial for trial in report["trials"] if trial["status"] == "ok" and not trial["embedded"])
    best_flags = min(irees_own, key=lambda trial: trial["median_ns"])["flags"]
    binaries = (compile_to(source, ".stock.vmfb"), compile_to(source, ".best.vmfb", *best_flags), optimized)

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    on_onnx = partial(onnxruntime.InferenceSession(model.path, options).run, None, model.inputs)
    output = model.path.with_suffix(".result.npy")
    IREE.run("iree-run-module", f"--module={optimized}", *flags, f"--output=@{output}")
    (expected,) = on_onnx()
    error = np.linalg.norm(np.load(output) - expected) / np.linalg.norm(expected)
    if not error < _LARGEST_ERROR:
        raise RuntimeError(f"{model.name} is off by {error}")

    stock, best, ours, peer = best_of(
        *(partial(iree_ns, binary, flags, THREADS) for binary in binaries),
        lambda: 1e9 * min(seconds(on_onnx) for _ in range(20)),
    )
    others = (f"{duration(time)} ({time / ours:.2f}×)" for time in (stock, best, peer))
    return model.name, duration(ours), *others, f"{error:.0e}"


def run(folder: Path) -> None:
    makers = (pretrained.minilm, pretrained.resnet18, pretrained.resnet18_int8, pretrained.smollm2)
    header = ("Model", "`optimize`", "Stock IREE", "IREE's best flags", "ONNX Runtime", "Error beside ONNX Runtime")
    table(header, (_row(make(folder)) for make in makers))
