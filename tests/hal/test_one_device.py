"""A single run, a loaded module's first call and its replays compute the same bits."""

import numpy as np
import pytest
from safetensors.numpy import save_file

from dispatchlens_hal.compiler.library import KernelLibrary
from dispatchlens_hal.measure.context import RunContext
from dispatchlens_hal.protocol.jobs import ParameterFile
from dispatchlens_hal.protocol.requests import RunRequest
from dispatchlens_hal.worker import session
from tests.programs import contraction
from tests.support import ROOFLINE, compiled, job, program, tensor

STRIDES = "{dilations = dense<1> : tensor<2xi64>, strides = dense<1> : tensor<2xi64>}"


def with_weights(op, left, right, result, attributes):
    """Returns a contraction whose second operand is the parameter `b`."""
    kind = tensor(right)
    text = contraction(op, left, right, result, attributes).replace(f", %b: {kind}", "")
    declaration = f'util.global private @b = #flow.parameter.named<"model"::"b"> : {kind}\n'
    return declaration + text.replace("  %zero =", f"  %b = util.global.load @b : {kind}\n  %zero =")


@pytest.mark.parametrize(
    "op, left, right, result, attributes",
    [
        ("conv_2d_nhwc_hwcf", (1, 30, 30, 64), (3, 3, 64, 200), (1, 28, 28, 200), STRIDES),
        ("matmul", (70, 3000), (3000, 200), (70, 200), ""),
    ],
)
def test_packed_weights_change_no_bit(tmp_path, op, left, right, result, attributes):
    random = np.random.default_rng(0)
    x, weights = (random.standard_normal(shape, np.float32) for shape in (left, right))
    x.flat[x.size // 2] = np.nan
    save_file({"b": weights}, path := tmp_path / "weights.safetensors")
    text = compiled(with_weights(op, left, right, result, attributes))
    call = job(text, [x], threads=2, parameters=(ParameterFile("model", str(path)),))
    context = RunContext(program(text), KernelLibrary(), ROOFLINE, progress=lambda note: None)
    single, first, replayed = (
        session.perform(context, RunRequest(job=call, keeps_globals=is_kept)).results[0].copy()
        for is_kept in (False, True, True)
    )
    assert context.kept_instance.device.launcher.kept_weights.byte_count >= weights.nbytes
    assert 0 < np.isnan(single).mean() < 0.02
    np.testing.assert_array_equal(first, single)
    np.testing.assert_array_equal(replayed, single)
