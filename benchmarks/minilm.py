"""A pretrained model with its real weights: all-MiniLM-L6-v2 on 128 tokens, beside IREE and ONNX Runtime."""

import os
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import onnxruntime

import dispatchlens
from benchmarks import pretrained
from benchmarks.measuring import (
    EXAMPLES,
    IREE,
    LENS,
    best_of,
    call,
    compile_to,
    iree_ns,
    our_ns,
    peak_bytes,
    seconds,
    table,
    to_stream,
)
from dispatchlens.operations.call import CallRequest, call_function
from dispatchlens.operations.profile import ProfileRequest, profile
from dispatchlens.operations.sanitize import SanitizeRequest, sanitize
from dispatchlens.operations.trace import TraceRequest, trace
from dispatchlens.workspace.access import Access
from dispatchlens.workspace.calls import CallSpec
from dispatchlens.workspace.inputs import from_array
from dispatchlens.workspace.settings import Settings
from dispatchlens.workspace.sources import open_source
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.units import byte_size, duration
from dispatchlens_hal.comparing import difference
from dispatchlens_hal.protocol.findings import Check
from dispatchlens_hal.protocol.profiles import Profile
from dispatchlens_hal.worker.client import Worker


class Model:
    def __init__(self, folder: Path) -> None:
        model = pretrained.minilm(folder)
        self.folder = folder
        self.onnx = model.path
        self.inputs = model.inputs
        source, weights = folder / "model.mlir", folder / "weights.irpa"
        importer = sys.executable, "-m", "iree.compiler.tools.import_onnx", "--opset-version=17"
        call(*importer, self.onnx, "-o", source, "--externalize-params", "--save-params-to", weights)
        self.stream = to_stream(source)
        self.binary = compile_to(self.stream, ".vmfb", "--compile-from=stream")
        self.weights = f"model={weights}"
        self.flags = ["--function=main", f"--parameters={self.weights}", *model.input_flags()]


def _onnx_call(model: Model, threads: int) -> Callable[[], list[np.ndarray]]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return partial(onnxruntime.InferenceSession(model.onnx, options).run, None, model.inputs)


def _from_python(model: Model, threads: int) -> list[float]:
    """Returns the nanoseconds that a caller waits for `Module.call` and for ONNX Runtime."""
    with dispatchlens.load(model.stream, parameters=[model.weights], threads=threads) as module:
        calls = (partial(module.call, "main", *model.inputs.values()), _onnx_call(model, threads))
        return best_of(*(lambda call=call: 1e9 * min(seconds(call) for _ in range(30)) for call in calls))


def _speed(model: Model) -> None:
    cores = os.cpu_count()
    on_onnx = _onnx_call(model, threads=1)
    IREE.run("iree-run-module", f"--module={model.binary}", *model.flags, f"--output=@{model.folder / 'iree.npy'}")
    with dispatchlens.load(model.stream, parameters=[model.weights]) as module:
        (result,) = module.call("main", *model.inputs.values())
    others = np.load(model.folder / "iree.npy"), on_onnx()[0]
    if fault := difference(result, others[0]) or difference(result, others[1]):
        raise RuntimeError(fault)
    print("Largest difference from IREE and ONNX Runtime:", *(f"{np.abs(result - each).max():.1e}" for each in others))
    ours, iree, ours_on_all, iree_on_all = best_of(
        partial(our_ns, model.stream, model.flags),
        partial(iree_ns, model.binary, model.flags),
        partial(our_ns, model.stream, model.flags, cores),
        partial(iree_ns, model.binary, model.flags, cores),
    )

    def cold_start() -> float:
        """After another program has run, so that the device itself is compiled."""
        with mock.patch.dict(os.environ, DISPATCHLENS_CACHE_DIR=tempfile.mkdtemp(dir=model.folder)):
            call(*LENS, "run", EXAMPLES / "dynamic.stream.mlir", "--input=1x64xf32=0")
            return 1e9 * seconds(lambda: call(*LENS, "run", model.stream, *model.flags))

    def compile_and_run() -> None:
        binary = compile_to(model.stream, ".cold.vmfb", "--compile-from=stream")
        IREE.run("iree-run-module", f"--module={binary}", *model.flags)

    def dump(*flags: str) -> float:
        wanted = "--compile-from=stream", f"--iree-hal-dump-executable-benchmarks-to={model.folder}/theirs"
        return 1e9 * seconds(lambda: compile_to(model.stream, ".dumped", *wanted, *flags))

    first, their_first = best_of(cold_start, lambda: 1e9 * seconds(compile_and_run))
    written, dumped, dumped_early = best_of(
        lambda: 1e9 * seconds(lambda: call(*LENS, "benchmarks", model.stream, "-o", model.folder / "ours")),
        dump,
        partial(dump, "--compile-to=executable-configurations"),
    )
    rows = [
        ("A call on one thread", "IREE", ours, iree),
        (f"A call on {cores} threads", "IREE", ours_on_all, iree_on_all),
        ("`Module.call` on one thread", "ONNX Runtime", *_from_python(model, 1)),
        (f"`Module.call` on {cores} threads", "ONNX Runtime", *_from_python(model, cores)),
        ("The first result, with no kernel compiled", "IREE", first, their_first),
        ("Writing all benchmarks", "IREE", written, dumped),
        ("Writing all benchmarks", "IREE, stopped right after its dump", written, dumped_early),
    ]
    table(
        ("Work", "Peer", "Ours", "Theirs", "Our speed"),
        ((work, name, duration(a), duration(b), f"{b / a:.2f}×") for work, name, a, b in rows),
    )


def _sum_over_whole(result: Profile) -> float:
    sites = sum(site.median_ns * site.calls for site in result.dispatches if not site.at_load)
    return sites / result.total.median_ns - 1


def _instruments(model: Model) -> None:
    """Measures what tracing and the sanitizers cost, all in one warm worker and on one thread."""
    settings = Settings(threads=1, parameters=(model.weights,))
    worker = Worker()
    access = Access(may_execute=True)
    ours = Workspace(open_source(str(model.stream), settings, access), settings, access, worker)
    theirs = Workspace(ours.file, Settings(threads=1, parameters=settings.parameters, backend="iree"), access, worker)
    main = CallSpec(inputs=tuple(map(from_array, model.inputs.values())))
    only_nan = SanitizeRequest(call=main, checks=frozenset({Check.NAN}))

    profiles = [profile(ours, ProfileRequest(call=main)) for _ in range(5)]
    on_iree = [profile(theirs, ProfileRequest(call=main)) for _ in range(3)]
    call_ns, traced, scanned = best_of(
        lambda: profile(ours, ProfileRequest(call=main)).total.min_ns,
        lambda: min(trace(ours, TraceRequest(call=main)).trace.total.min_ns for _ in range(3)),
        lambda: min(sanitize(ours, only_nan).device_ns for _ in range(5)),
        rounds=5,
    )
    plain, with_nan, with_all = best_of(
        lambda: seconds(lambda: call_function(ours, CallRequest(call=main))),
        lambda: seconds(lambda: sanitize(ours, only_nan)),
        lambda: seconds(lambda: sanitize(ours, SanitizeRequest(call=main))),
        rounds=10,
    )
    worker.close()
    medians = np.array([[site.median_ns for site in result.dispatches] for result in profiles])
    rows = {
        "Tracing workgroups: time on the device": f"{traced / call_ns - 1:+.1%}",
        "NaN checks: time on the device": f"{scanned / call_ns - 1:+.0%}",
        "NaN checks: the whole request, beside `run`": f"{with_nan / plain - 1:+.0%}",
        "All sanitizers: the whole request, beside `run`": f"{with_all / plain:.1f}×",
        "All sanitizers: the whole request, beside a call's time on the device": f"{1e9 * with_all / call_ns:.1f}×",
        "Our site times in sum, beside our whole call": f"{np.median(list(map(_sum_over_whole, profiles))):+.0%}",
        "IREE's site times in sum, beside its whole call": f"{np.median(list(map(_sum_over_whole, on_iree))):+.0%}",
        "A site's usual distance from its median over five profiles": (
            f"{np.median(np.abs(medians / np.median(medians, axis=0) - 1)):.1%}"
        ),
        "Peak memory of `profile` and its worker": byte_size(peak_bytes(*LENS, "profile", model.stream, *model.flags)),
    }
    table(("Figure", "Value"), rows.items())


def run(folder: Path) -> None:
    model = Model(folder)
    _speed(model)
    _instruments(model)
