"""A whole language model is answered in its own words, with figures that add up."""

import math
import re
import subprocess

import pytest

import dispatchlens
from tests.language_models import TINY, Decoder
from tests.support import IREE, compiled, lens, lens_json

MODEL = Decoder(TINY)
TOKENS = 24
INPUT = f"--input={TOKENS}x{TINY.hidden}xf32"
LAYER_NAMES = [f"layers.{number}" for number in range(TINY.layers)]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    (path := tmp_path_factory.mktemp("decoder") / "model.mlir").write_text(compiled(MODEL.text))
    return path


def main_of(report):
    return next(function for function in report["functions"] if function["name"] == "main")


@pytest.mark.parametrize("by", ["site", "export", "kind", "layer", "source"])
def test_the_groups_add_up_to_the_function(path, by):
    report = lens_json("stats", path, INPUT, f"--by={by}")
    assert sum(group["flops"] for group in report["groups"]) == main_of(report)["flops"]
    assert sum(group["sites"] for group in report["groups"]) == main_of(report)["dispatches"]


def test_sites_are_named_by_their_weights_and_their_neighbours(path):
    report = lens_json("stats", path, INPUT, "--by=layer")
    layers = {group["name"]: group for group in report["groups"]}
    assert len({(layers[name]["sites"], layers[name]["flops"]) for name in LAYER_NAMES}) == 1
    labels = [site["label"] for site in report["dispatches"]]
    assert {"kind": "matmul", "layer": "layers.1", "weight": "layers.1.mlp.down_proj"} in [
        {key: label[key] for key in ("kind", "layer", "weight")} for label in labels
    ]
    assert [label["layer"] for label in labels if label["kind"] == "softmax"] == LAYER_NAMES
    assert sum(label["kind"] == "norm" for label in labels) >= 2 * TINY.layers + 1


def test_the_summary_is_short_and_the_verbose_form_has_all(path):
    summary = lens("stats", path).stdout
    assert summary.count("\n") < 45 and "Left out:" in summary
    assert lens("stats", path, "--format=verbose").stdout.count("layers.2.") >= 7


def test_memory_has_the_weights_inputs_and_results(path):
    memory = main_of(lens_json("stats", path, INPUT))["memory"]
    assert memory["weights"] == sum(4 * math.prod(shape) for shape in MODEL.weights.values())
    assert (memory["inputs"], memory["results"]) == (4 * TOKENS * TINY.hidden, 4 * TOKENS * TINY.vocabulary)
    assert memory["call"] == sum(memory[part] for part in ("weights", "state", "inputs", "results", "transients"))


def test_the_largest_size_fits_and_the_next_does_not(path):
    budget = 4 << 20
    largest = lens_json("stats", path, f"--memory-budget={budget}")["memory_fit"]["largest_size"]
    with dispatchlens.load(path) as module:
        needs = [
            main_of(module.stats("main", f"{size}x{TINY.hidden}xf32"))["memory"]["call"]
            for size in (largest, largest + 1)
        ]
    assert needs[0] <= budget < needs[1]
    assert "does not fit" in lens("stats", path, "--memory-budget=64kib", status=1).stdout


def test_inputs_and_results_are_what_irees_allocator_counts(tmp_path):
    source = "func.func @main(%x: tensor<300x70xf32>) -> tensor<300x70xf32> {\n%y = math.exp %x : tensor<300x70xf32>\nreturn %y : tensor<300x70xf32>\n}"
    (path := tmp_path / "model.mlir").write_text(compiled(source))
    IREE.run("iree-compile", "--compile-from=stream", str(path), "-o", f"{tmp_path}/model.vmfb")
    flags = (
        f"--module={tmp_path}/model.vmfb",
        "--device=local-sync",
        "--input=300x70xf32=0",
        "--output=-",
        "--print_statistics",
    )
    done = subprocess.run([IREE.find("iree-run-module"), *flags], capture_output=True, text=True, check=True)
    peak = re.search(r"DEVICE_LOCAL:\s*(\d+)B peak", done.stderr)
    assert main_of(lens_json("stats", path))["memory"]["call"] == int(peak[1])


def test_every_site_is_timed_in_the_call_and_equal_ones_share_their_time_alone(path):
    report = lens_json("profile", path, INPUT, "--threads=1", "--by=layer")
    sites = report["dispatches"]
    assert all(site["in_call_ns"] > 0 for site in sites)
    assert sum(group["in_call_ns"] for group in report["groups"]) == pytest.approx(
        sum(site["in_call_ns"] for site in sites), rel=1e-3
    )
    times_alone = {site["line"]: site["median_ns"] for site in sites}
    sharing = [site for site in sites if site["timed_at"]]
    assert len(sharing) > len(sites) / 2
    assert all(site["median_ns"] == times_alone[site["timed_at"]] for site in sharing)


@pytest.mark.parametrize("phase", ["flow", "executable-sources", "executable-configurations", "hal"])
def test_the_phases_agree(path, tmp_path, phase):
    (other := tmp_path / "other.mlir").write_text(compiled(MODEL.text, phase))
    ours, theirs = (main_of(lens_json("stats", file, INPUT)) for file in (path, other))
    assert theirs["dispatches"] == ours["dispatches"]
    for figure in ("flops", "bytes_read", "bytes_written"):
        assert theirs[figure] == ours[figure] or (
            theirs[figure] is None and phase == "hal" and theirs["unknown"][figure]
        )
