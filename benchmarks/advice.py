"""What stock IREE gains on a pretrained model by each change that we advise, or have thought of advising.

Times are CPU time on one thread, so that a busy machine spoils them little.
"""

import json
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import advice_models as models
from benchmarks.advice_models import Export
from benchmarks.measuring import HOST_CPU, IREE, NANOSECONDS, peak_bytes, table
from dispatchlens_analyses.units import byte_size, duration

_ROUNDS = 5
_GENERIC_CPU = "--iree-llvmcpu-target-cpu=generic"
_TOLERANCE = 0.05  # A quantised model enlarges rounding. A wrong variant is off by far more.


class Build(NamedTuple):
    """A module, the memory that loading and calling it takes, and its first result."""

    flags: list[str]
    peak_bytes: int
    result: np.ndarray

    def cpu_ns(self) -> float:
        timing = "--benchmark_min_time=0.1s", "--benchmark_format=json"
        printed = IREE.run("iree-benchmark-module", *self.flags, "--device_allocator=caching", *timing)
        (measured,) = json.loads(printed)["benchmarks"]
        return measured["cpu_time"] * NANOSECONDS[measured["time_unit"]]


def build(export: Export, name: str, *flags: str) -> Build:
    binary = export.path.with_name(f"{name}.vmfb")
    target = [flag for flag in HOST_CPU if "target-cpu" not in flag] if _GENERIC_CPU in flags else HOST_CPU
    IREE.run("iree-compile", str(export.path), *target, *flags, "-o", str(binary))
    running = [f"--module={binary}", "--device=local-sync", *export.call_flags]
    saved = binary.with_suffix(".npy")
    outputs = [f"--output=@{saved}", *["--output="] * (export.result_count - 1)]
    return Build(running, peak_bytes(IREE.find("iree-run-module"), *running, *outputs), np.load(saved))


def row(change: str, model: str, before: Build, after: Build) -> Sequence[str]:
    error = np.linalg.norm(after.result - before.result) / np.linalg.norm(before.result)
    if not error < _TOLERANCE:
        raise RuntimeError(f"{change} moves the result of {model} by {error:.2g}")
    rounds = [(before.cpu_ns(), after.cpu_ns()) for _ in range(_ROUNDS)]
    old, new = map(statistics.median, zip(*rounds))
    gains = [first / second for first, second in rounds]
    return (
        change,
        model,
        f"{duration(old)} → {duration(new)}",
        f"{statistics.median(gains):.2f}× ({min(gains):.2f} to {max(gains):.2f})",
        f"{byte_size(before.peak_bytes)} → {byte_size(after.peak_bytes)}",
    )


def _rows(folder: Path) -> Iterator[Sequence[str]]:
    minilm = models.minilm(folder)
    stock = build(minilm, "stock")
    yield row("Compile for the host's CPU", "MiniLM", build(minilm, "generic", _GENERIC_CPU), stock)
    folded = build(minilm, "folded", "--iree-opt-aggressively-propagate-transposes")
    yield row("Fold the weights' transposes", "MiniLM", stock, folded)
    unhoisted = build(minilm, "unhoisted", "--iree-opt-const-expr-hoisting=false")
    yield row("Leave hoisting on", "MiniLM", unhoisted, stock)
    yield row("Export attention as one op", "MiniLM", stock, build(models.minilm(folder, "sdpa"), "sdpa"))

    quantised = models.minilm_int8(folder)
    widened = build(quantised, "widened", f"--iree-opt-const-expr-max-size-increase-threshold={1 << 30}")
    yield row("Widen weights at load", "MiniLM in int8", build(quantised, "quantised"), widened)

    branching = build(models.guarded_minilm(folder, is_branch=True), "branching")
    selecting = build(models.guarded_minilm(folder, is_branch=False), "selecting")
    yield row("Select in place of a branch", "MiniLM with an overflow check", branching, selecting)

    copying = build(models.decoder_step(folder, is_in_place=False), "copying")
    in_place = build(models.decoder_step(folder, is_in_place=True), "in_place")
    yield row("Write the KV cache in place", "a step of SmolLM2", copying, in_place)


def run(scratch: Path) -> None:
    table(("Change", "Model", "CPU time of a call", "Speed", "Peak memory"), _rows(scratch))
