"""Every op on the page of supported ops is parsed and run by a test."""

import re
import subprocess

import numpy as np
import pytest
import safetensors.numpy

from dispatchlens_analyses.host.evaluator import HANDLERS
from dispatchlens_analyses.kernels.builder import LOWERINGS
from dispatchlens_hal.protocol.jobs import ParameterFile
from tests.hal.test_device import CASES
from tests.programs import LAYERS, RUNNING_SUM, SCALED_BY_PARAMETER, contraction
from tests.rare_host_ops import HOST_CASES, host_program
from tests.rare_ops import KERNEL_CASES, PRODUCT_OPS, WINDOW_OP, named_case
from tests.support import (
    HOST_CPU,
    IREE,
    ROOT,
    assert_close,
    check_kernel,
    compiled,
    iree_results,
    kernel_program,
    lens,
    our_profile,
    our_results,
    reprinted,
    small_integers,
    type_of,
)

NAMED_OPS = [*PRODUCT_OPS, *filter(WINDOW_OP.fullmatch, sorted(LOWERINGS))]
_FOR_WINOGRAD = "{__winograd_conv, strides = dense<1> : tensor<2xi64>, dilations = dense<1> : tensor<2xi64>}"
CONVOLUTION = contraction("conv_2d_nhwc_hwcf", (1, 10, 10, 4), (3, 3, 4, 5), (1, 8, 8, 5), _FOR_WINOGRAD)


@pytest.mark.parametrize("name", KERNEL_CASES)
def test_a_kernel_op(name):
    check_kernel(*KERNEL_CASES[name], rtol=2e-5, atol=1e-6)


@pytest.mark.parametrize("name", NAMED_OPS)
def test_a_named_op_equals_the_generic_that_mlir_makes_of_it(name):
    inputs, result_type, body = named_case(name)
    text = kernel_program(list(map(type_of, inputs)), [result_type], body)
    generic = reprinted(text, "--linalg-generalize-named-ops").decode()
    assert name not in generic
    np.testing.assert_array_equal(our_results(text, inputs), our_results(generic, inputs))


@pytest.mark.parametrize("name", HOST_CASES)
def test_a_host_op(name, tmp_path):
    body, wanted = HOST_CASES[name]
    safetensors.numpy.save_file(
        {"numbers": np.arange(10, 14, dtype=np.int32)}, path := tmp_path / "weights.safetensors"
    )
    assert our_results(host_program(body), [], parameters=(ParameterFile("", str(path)),)) == [wanted]


def _winograd_convolution():
    conversion = "builtin.module(util.func(iree-linalg-ext-convert-conv2d-to-winograd))"
    return compiled(CONVOLUTION, "stream", f"--iree-preprocessing-pass-pipeline={conversion}")


def test_winograd_transforms_give_the_convolution():
    inputs = [small_integers((1, 10, 10, 4)), small_integers((3, 3, 4, 5))]
    assert_close(*our_results(_winograd_convolution(), inputs), *iree_results(CONVOLUTION, inputs), atol=1e-2)


@pytest.mark.parametrize(
    ("after_pass", "ops"),
    [
        ("iree-stream-conversion", ["stream.tensor.dispatch", "stream.tensor.sizeof"]),
        ("iree-stream-schedule-concurrency", ["stream.async.execute", "stream.async.dispatch"]),
    ],
)
def test_ops_that_live_only_between_phases(after_pass, ops):
    dumping = [f"--mlir-print-ir-after={after_pass}", "--mlir-print-ir-module-scope", "--mlir-disable-threading"]
    command = [IREE.find("iree-compile"), *HOST_CPU, *dumping, "--compile-to=stream", "-"]
    log = subprocess.run(command, input=LAYERS, capture_output=True, text=True, check=True).stderr
    dump = log.rpartition("//----- //")[2]
    assert all(op in dump for op in ops)
    inputs = CASES["layers"][1]
    assert_close(*our_results(dump, inputs), *iree_results(LAYERS, inputs), rtol=1e-4, atol=1e-5)


def test_a_benchmark_in_the_hal_dialect_runs(tmp_path):
    (path := tmp_path / "model.mlir").write_text(compiled(CONVOLUTION, "executable-sources"))
    lens("benchmarks", path, "--output", tmp_path / "benchmarks")
    text = next((tmp_path / "benchmarks").glob("*.mlir")).read_text()
    assert "hal.executable.calculate_workgroups" in text
    assert {site.status for site in our_profile(text).dispatches} == {"ok"}


def test_no_op_lacks_a_test():
    """An op counts as tested if a test names it, or if IREE puts it into a program that `test_device.py` runs."""
    sources = [path.read_text() for path in (ROOT / "tests").rglob("*.py")]
    programs = [*(source for source, _, _ in CASES.values()), SCALED_BY_PARAMETER, RUNNING_SUM]
    phases = ("flow", "stream", "executable-sources", "executable-configurations", "hal")
    words = set(re.findall(r"[\w.]+", " ".join([*sources, *NAMED_OPS, *KERNEL_CASES])))
    words.update(*(re.findall(r"[\w.]+", compiled(source, phase)) for source in programs for phase in phases))
    words.update(re.findall(r"[\w.]+", compiled(LAYERS, "flow", "--iree-opt-data-tiling") + _winograd_convolution()))
    names = {name for name in (*LOWERINGS, *HANDLERS) if not name.endswith("*")}
    assert {name for name in names - words if name.partition(".")[2] not in words} == set()
