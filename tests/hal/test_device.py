import gc
import os
import signal
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from dispatchlens.errors import FLAG_TERMS
from dispatchlens_analyses.errors import ProgramError
from dispatchlens_hal.backends.registry import OUR_DEVICE
from dispatchlens_hal.compiler.library import KernelLibrary
from dispatchlens_hal.processes.children import ChildProcesses
from dispatchlens_hal.processes.errors import RunError
from dispatchlens_hal.protocol.jobs import ParameterFile
from dispatchlens_hal.protocol.progress import Activity, Success
from dispatchlens_hal.protocol.requests import ProfileRequest, RunRequest
from dispatchlens_hal.worker.client import Worker
from dispatchlens_hal.worker.session import Session
from dispatchlens_native.cache import trim
from tests.programs import (
    FILL,
    LAYERS,
    N_TIMES,
    PACKED_BITS,
    RANDOM,
    SCALED_BY_PARAMETER,
    SLICES,
    SWITCH,
    UNTIL_SMALL,
    commands,
    contraction,
    step,
)
from tests.support import (
    EXAMPLES,
    IREE,
    assert_close,
    compiled,
    iree_results,
    job,
    our_profile,
    our_results,
    perform,
    program,
    small_integers,
)

DYNAMIC = (EXAMPLES / "dynamic.stream.mlir").read_text()
CASES = {
    "layers": (LAYERS, [small_integers((5, 16)) / 8, small_integers((24, 8))], 1),
    "slices": (SLICES, [small_integers((6, 4)), small_integers((2, 4))], 2),
    "readbacks": (UNTIL_SMALL, [np.arange(40, 52, dtype=np.float32)], 1),
    "loop": (N_TIMES, [small_integers((9,))], 1),
    "switch": (SWITCH, [np.arange(6, dtype=np.float32)], 1),
    "random": (RANDOM, [small_integers((3, 8))], 1),
}
ENDLESS = "util.func public @main() {\n  cf.br ^again\n^again:\n  cf.br ^again\n}"


@pytest.mark.parametrize("name", CASES)
def test_every_phase_gives_irees_results(name):
    source, inputs, count = CASES[name]
    wanted = iree_results(source, inputs, count)
    for phase in ("flow", "stream", "executable-sources", "executable-configurations"):
        for got, each in zip(our_results(compiled(source, phase), inputs), wanted, strict=True):
            assert_close(got, each, 1e-4, 1e-6)


@pytest.mark.parametrize(
    "pipeline",
    [
        "iree-stream-tensor-transformation-pipeline",
        "iree-stream-tensor-transformation-pipeline,iree-stream-async-transformation-pipeline",
    ],
)
def test_the_levels_before_scheduling_run(pipeline):
    source, inputs, _ = CASES["slices"]
    text = IREE.run(
        "iree-opt", f"--pass-pipeline=builtin.module({pipeline})", "-", stdin=compiled(source, "flow").encode()
    )
    assert b"stream.cmd" not in text
    for got, wanted in zip(our_results(text, inputs), our_results(compiled(source), inputs), strict=True):
        assert_close(got, wanted)


def test_packed_bits():
    x, y = np.array([1, -2, 77, 0, -128], np.int8), small_integers((40,), np.int8)
    for phase in ("flow", "stream"):
        assert_close(
            our_results(compiled(PACKED_BITS, phase), [x, y])[0],
            x ^ np.packbits(y & 1, bitorder="little").view(np.int8),
        )


@pytest.mark.parametrize("phase", ["flow", "stream", "executable-configurations"])
def test_data_tiling(phase):
    a, b = small_integers((21, 19)), small_integers((19, 35))
    assert_close(
        our_results(
            compiled(contraction("matmul", a.shape, b.shape, (21, 35)), phase, "--iree-opt-data-tiling"), [a, b]
        )[0],
        a @ b,
    )


def test_one_compilation_serves_every_size():
    kernels = KernelLibrary()
    kernel_counts = []
    for rows in (3, 1, 0, 70, 333):
        x = small_integers((rows, 64)) / 8
        weights = np.exp(x @ x.T)
        (result,) = perform(RunRequest(job=job(DYNAMIC, [x], threads=2)), kernels).results
        assert_close(result, weights / weights.sum(1, keepdims=True) @ x, 1e-4, 1e-5)
        kernel_counts.append(len(kernels._loaded))
    assert kernel_counts[-1] == kernel_counts[0] > 0


@pytest.mark.parametrize("suffix", ["irpa", "safetensors"])
def test_weights_from_files(suffix, tmp_path):
    weights = np.arange(8, dtype=np.float32)
    save_file({"scale": weights}, tmp_path / "w.safetensors")
    IREE.run("iree-convert-parameters", f"--parameters={tmp_path / 'w.safetensors'}", f"--output={tmp_path / 'w.irpa'}")
    file = ParameterFile("model", str(tmp_path / f"w.{suffix}"))
    (result,) = our_results(compiled(SCALED_BY_PARAMETER), [weights], parameters=(file,))
    assert_close(result, weights**2)


@pytest.mark.parametrize(
    ("text", "inputs", "settings", "message"),
    [
        (lambda: compiled(SCALED_BY_PARAMETER), None, {}, "parameter 'scale' of the scope 'model' is missing"),
        (lambda: compiled(SCALED_BY_PARAMETER), [np.ones(9, np.float32)], {}, "is 9xf32, but @main expects 8xf32"),
        (lambda: compiled(SCALED_BY_PARAMETER), [np.ones(8)], {}, "is 8xf64, but @main expects 8xf32"),
        (lambda: DYNAMIC, None, {}, "--input=nx64xf32"),
        (lambda: DYNAMIC, [np.ones((900, 64), np.float32)], {"memory_limit": 1 << 20}, "limit is 1 MiB"),
        (lambda: commands(step(0, 256)), None, {}, "bytes 256 to 320 lie outside a buffer of 256"),
        (lambda: commands(step(0, 64, length=32)), None, {}, "touches bytes 0 to 64 of binding 0, which has 32"),
        (lambda: compiled(LAYERS, "hal"), None, {}, "already a binary; dump the stream"),
        (lambda: compiled(LAYERS, "executable-targets"), None, {}, "already lowered to LLVM"),
        (
            lambda: 'func.func @main() {\n%no = arith.constant false\ncf.assert %no, "sizes differ"\nreturn\n}',
            None,
            {},
            "sizes differ",
        ),
    ],
)
def test_refusals_name_their_cause(text, inputs, settings, message):
    with pytest.raises(ProgramError) as refusal:
        our_results(text(), inputs, **settings)
    assert message in refusal.value.with_line(FLAG_TERMS)


def test_a_profile_accounts_for_every_site():
    profile = our_profile(compiled(UNTIL_SMALL), CASES["readbacks"][1], threads=1)
    (site,) = profile.dispatches
    assert (profile.data, profile.backend.threads) == ("given", 1)
    assert (site.status, site.calls) == ("ok", 6)
    for timing in (site, profile.total):
        assert 0 < timing.min_ns <= timing.median_ns
        assert timing.samples >= 9


def test_a_site_that_is_not_reached_has_a_reason_and_no_time():
    (site,) = our_profile(compiled(UNTIL_SMALL), [np.zeros(12, np.float32)]).dispatches
    assert (site.status, site.median_ns, site.reason) == ("skipped", None, "a call of @main does not reach it")


def test_timing_an_update_in_place_does_not_change_what_follows():
    """The loop would end early, or never, if the samples of its dispatch were left to add up."""
    text = compiled(UNTIL_SMALL, "flow").replace("readonly", "readwrite")
    assert our_profile(text, CASES["readbacks"][1]).dispatches[0].calls == 6


def test_one_kernel_that_cannot_run_leaves_the_others_timed():
    profile = our_profile(compiled(LAYERS).replace("math.tanh", "math.unheard_of"))
    assert [site.status for site in profile.dispatches] == ["failed", "ok", "ok"]
    assert "math.unheard_of" in profile.dispatches[0].reason
    assert profile.total.median_ns is None


def test_an_executable_without_host_code_is_timed_at_its_export():
    text = commands(step(0, 64))
    (site,) = our_profile(text[: text.index("util.func")]).dispatches
    assert (site.line, site.status, site.data) == (2, "ok", "synthetic")


def test_the_cache_survives_corruption_and_keeps_its_limit(tmp_path, monkeypatch):
    text = commands(FILL + step(0, 64), kernel="%result = math.ceil %loaded : tensor<16xf32>")

    def compile_ns():
        return our_profile(text).dispatches[0].compile_ns

    our_profile(commands(FILL + step(0, 64)))
    monkeypatch.setenv("DISPATCHLENS_CACHE_DIR", str(tmp_path))
    assert compile_ns() > 0 and compile_ns() == 0
    for entry in (tmp_path / "kernels").iterdir():
        entry.write_bytes(entry.read_bytes()[:-9])
    assert compile_ns() > 0
    trim("kernels", 0)
    assert not any((tmp_path / "kernels").iterdir())
    monkeypatch.setenv("DISPATCHLENS_CACHE_DIR", os.devnull)
    assert compile_ns() > 0


TRUSTED = ChildProcesses(may_execute=True)


@pytest.fixture
def worker():
    yield (made := Worker())
    made.close()


def test_a_hang_costs_one_run(worker):
    with pytest.raises(RunError, match="time limit of 2 s"):
        worker.request(RunRequest(job=job(ENDLESS)), TRUSTED, timeout=2)
    assert worker.request(RunRequest(job=job(commands(FILL))), TRUSTED).results == []


def test_a_crash_costs_one_site(worker):
    text = compiled(LAYERS)
    doomed_offsets = {program(text).sites[1].op.start}

    def strike(note):
        if isinstance(note, Activity) and note.doing == "timing" and note.place.offset in doomed_offsets:
            doomed_offsets.clear()
            os.kill(worker.pid, signal.SIGSEGV)

    sites = worker.request(ProfileRequest(job=job(text), backend=OUR_DEVICE.name), TRUSTED, strike).dispatches
    assert [site.status for site in sites] == ["ok", "failed", "ok"]
    assert "segmentation fault" in sites[1].reason


def test_the_worker_ends_when_its_input_closes_in_mid_run(worker):
    process = worker.start(TRUSTED).child.process
    threading.Timer(1.5, process.stdin.close).start()
    with pytest.raises(RunError):
        worker.request(RunRequest(job=job(ENDLESS)), TRUSTED, timeout=60)
    assert not Path(f"/proc/{process.pid}").exists() and worker.pid is None


def test_the_worker_lets_go_of_the_document_before():
    replies = []
    session = Session(replies.append)
    text = (EXAMPLES / "hidden_nan.stream.mlir").read_bytes()
    session.answer(RunRequest(job=job(text)))
    earlier = weakref.ref(session.open_text.document)
    session.answer(RunRequest(job=job(text.replace(b"2.000000e+01", b"3.000000e+01"))))
    gc.collect()
    assert isinstance(replies[-1], Success)
    assert earlier() is None
