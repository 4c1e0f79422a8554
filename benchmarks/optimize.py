"""Pretrained models, optimised and on IREE's runtime, beside ONNX Runtime and OpenVINO.

`python -m benchmarks.optimize NAME...` takes only some of the models.
"""

import statistics
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.measuring import IREE, best_of, iree_ns, lens_json, seconds, table
from benchmarks.peers import PEERS, Call, onnx_runtime
from benchmarks.pretrained import MODELS, Model
from dispatchlens_analyses.units import duration
from dispatchlens_hal.machine import core_count

THREADS = core_count()
_BUDGET = 60
_CALLS = 10  # As many as `iree_ns` repeats.


def _peer_ns(peer: Callable[[Model, int], Call], model: Model) -> float:
    """Loads the peer for this round alone, since its idle threads spin."""
    call = peer(model, THREADS)
    call()
    return 1e9 * min(seconds(call) for _ in range(_CALLS))


def _race(model: Model) -> tuple[tuple[str, ...], float]:
    """Returns a row of the table, and our speed beside the faster peer."""
    module = model.path.with_suffix(".vmfb")
    search = (f"--threads={THREADS}", f"--budget={_BUDGET}", "--timeout=900", "--output", module)
    report = lens_json("optimize", model.path, *model.input_flags(), *search)
    weights = f"--parameters=model={module.with_suffix('.irpa')}"
    flags = [f"--function={report['function']}", *model.input_flags(), weights]

    output = model.path.with_suffix(".result.npy")
    IREE.run("iree-run-module", f"--module={module}", "--device=local-task", *flags, f"--output=@{output}")
    expected = onnx_runtime(model, THREADS, is_reference=True)()
    error = np.linalg.norm(np.load(output) - expected) / np.linalg.norm(expected)
    if not error < model.largest_error:
        raise RuntimeError(f"{model.name} is off by {error}")

    peers = (partial(_peer_ns, peer, model) for peer in PEERS.values())
    ours, *theirs = best_of(partial(iree_ns, module, flags, THREADS), *peers)
    stock = f"{report['speedup']:.1f}×" if report["speedup"] else "gives no time"
    others = (f"{duration(time)} ({time / ours:.2f}×)" for time in theirs)
    return (model.name, duration(ours), *others, stock, f"{error:.0e}"), min(theirs) / ours


def run(folder: Path, names: Iterable[str] = MODELS) -> None:
    ratios = []

    def rows() -> Iterator[tuple[str, ...]]:
        for name in names:
            with tempfile.TemporaryDirectory(dir=folder) as own_folder:
                row, ratio = _race(MODELS[name](Path(own_folder)))
            ratios.append(ratio)
            yield row

    table(("Model", "`optimize`", *PEERS, "Beside stock IREE", "Error beside ONNX Runtime"), rows())
    print(f"Beside the faster peer: {statistics.geometric_mean(ratios):.2f}× in the geometric mean,", end=" ")
    print(f"and {min(ratios):.2f}× at worst.")


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(MODELS):
        sys.exit(f"there is no model {', '.join(unknown)}; choose from {', '.join(MODELS)}")
    with tempfile.TemporaryDirectory() as scratch:
        run(Path(scratch), sys.argv[1:] or MODELS)
