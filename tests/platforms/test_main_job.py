"""The worker, paths and the main job, without IREE. `make test-platforms` also runs these under Wine."""

import shutil
from pathlib import Path

import numpy as np
import psutil
import pytest
from pygls.uris import to_fs_path

import dispatchlens
from tests.support import EXAMPLES, lens, lens_json, lines_with, small_integers
from tests.wire import Wire, span

SITE = "stream.cmd.dispatch"


@pytest.fixture
def model(tmp_path):
    folder = tmp_path / "mes modèles"
    folder.mkdir()
    return Path(shutil.copy(EXAMPLES / "dynamic.stream.mlir", folder / "attention #1.mlir"))


def self_attention(x):
    scores = x.astype(np.float64) @ x.T
    shares = np.exp(scores - scores.max(axis=1, keepdims=True))
    return shares / shares.sum(axis=1, keepdims=True) @ x


def test_the_worker_computes_on_several_threads_and_ends_with_its_module(model):
    x = small_integers((37, 64)) / 16
    before = set(psutil.Process().children(recursive=True))
    with dispatchlens.load(model, threads=2) as module:
        (result,) = module.call("main", x)
        workers = set(psutil.Process().children(recursive=True)) - before
    np.testing.assert_allclose(result, self_attention(x), rtol=1e-4, atol=1e-6)
    assert workers
    assert not psutil.wait_procs(workers, timeout=20)[1]


def test_the_command_line_reads_and_replaces_files_by_their_full_paths(model):
    x = small_integers((5, 64)) / 16
    np.save(model.with_name("x.npy"), x)
    output = model.with_name("y.npy")
    output.write_text("an earlier result")
    lens("run", model, f"--input=@{model.with_name('x.npy')}", f"--output=@{output}")
    np.testing.assert_allclose(np.load(output), self_attention(x), rtol=1e-4, atol=1e-6)


def test_a_file_with_windows_line_ends_is_timed_on_its_lines(model):
    text = model.read_text("utf-8")
    model.write_text(text, "utf-8", newline="\r\n")
    sites = lens_json("profile", model, "--input=16x64xf32")["dispatches"]
    assert [site["line"] for site in sites] == lines_with(text, SITE)
    assert all(site["median_ns"] > 0 for site in sites)


def test_the_main_job_in_an_editor(model):
    text = model.read_text("utf-8")
    site = span(lines_with(text, SITE)[0] - 1)
    with Wire() as wire:
        wire.initialize()
        uri = wire.open(model, text)
        assert "result" in wire.answer(wire.begin_command("profile", uri, range=site, inputs=["16x64xf32"]))
        wire.until(lambda: any(found["code"] == "timing" for found in wire.diagnostics[uri]["diagnostics"]))
        (benchmark,) = wire.answer(wire.begin_command("generateBenchmark", uri, range=site))["result"]["files"]
    assert Path(to_fs_path(benchmark)).parent == model.with_name("attention #1.dispatchlens")
