"""Narrow factors, zero points, non-finite pixels and kept weights, against numpy on each level of processor."""

import random

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from numpy.lib.stride_tricks import sliding_window_view

from dispatchlens_hal.compiler.library import KernelLibrary
from dispatchlens_hal.compiler.steps import PackAhead
from dispatchlens_hal.compiler.target import X86_LEVELS, host_target
from dispatchlens_hal.device.kept_weights import KeptWeights
from dispatchlens_hal.measure.context import RunContext
from dispatchlens_hal.protocol.jobs import ParameterFile
from dispatchlens_hal.protocol.requests import RunRequest
from dispatchlens_hal.worker import session
from tests.support import (
    ROOFLINE,
    compiled,
    job,
    kernel_program,
    our_profile,
    our_results,
    program,
    small_integers,
    type_of,
)

LEVELS = ["", *(level for level in ("x86-64", "x86-64-v3") if all(map(host_target().has, X86_LEVELS[level])))]


@pytest.fixture(params=LEVELS, ids=lambda level: level or "host", autouse=True)
def level(request, monkeypatch):
    monkeypatch.setenv("DISPATCHLENS_CPU", request.param)


class Loaded:
    """A module that stays loaded, as it does under the Python API."""

    def __init__(self, text, **settings):
        self._text = text
        self._settings = settings
        self._kernels = KernelLibrary()
        self._context = RunContext(program(text), self._kernels, ROOFLINE, progress=lambda note: None)

    def call(self, *inputs):
        request = RunRequest(job=job(self._text, inputs, **self._settings), keeps_globals=True)
        return session.perform(self._context, request).results[0].copy()

    def has_step(self, kind):
        return any(nest.find(kind) for kernel in self._kernels._loaded.values() for nest in kernel.schedule.plan.nests)


def convolved(image, filters, stride):
    """Returns the convolution of channels-first arrays."""
    windows = sliding_window_view(image, filters.shape[2:], (2, 3))[:, :, ::stride, ::stride]
    return np.einsum("ncyxhw,fchw->nfyx", windows, filters, optimize=True)


def convolution_case(image, filters, wanted, is_channels_last, stride=1, zero_points=()):
    """Returns a program, its inputs and its result, from channels-first arrays."""
    name = "nchw_fchw"
    if is_channels_last:
        name = "nhwc_hwcf"
        image, filters, wanted = (
            image.transpose(0, 2, 3, 1),
            filters.transpose(2, 3, 1, 0),
            wanted.transpose(0, 2, 3, 1),
        )
    a, b, c = map(type_of, (image, filters, wanted))
    lines = [f"%zeros = arith.constant dense<{wanted.dtype.type(0)}> : {c}"]
    lines += (f"%z{number} = arith.constant {point} : i32" for number, point in enumerate(zero_points))
    operands = f"%in0, %in1, %z0, %z1 : {a}, {b}, i32, i32" if zero_points else f"%in0, %in1 : {a}, {b}"
    op = f"linalg.conv_2d_{name}{'_q' if zero_points else ''} {{strides = dense<{stride}> : tensor<2xi64>}}"
    lines.append(f"%out0 = {op} ins({operands}) outs(%zeros : {c}) -> {c}")
    return kernel_program([a, b], [c], "\n".join(lines)), [image.copy(), filters.copy()], wanted


@pytest.mark.parametrize("seed", range(10))
def test_convolutions_of_bytes_with_zero_points(seed):
    choose = random.Random(seed).choice
    generator = np.random.default_rng(seed)
    channels, side, stride = choose([3, 8, 30, 1400]), choose([1, 3, 3, 5]), choose([1, 1, 2])
    image = generator.integers(-128, 128, (choose([1, 2]), channels, choose([7, 12]), choose([6, 21])), np.int8)
    filters = generator.integers(-128, 128, (choose([5, 64, 70]), channels, side, side), np.int8)
    zero_points = choose([0, -128, 17]), choose([0, 3, -100])
    wanted = convolved(image.astype(float) - zero_points[0], filters.astype(float) - zero_points[1], stride)
    text, inputs, wanted = convolution_case(image, filters, wanted.astype(np.int32), seed % 2, stride, zero_points)
    np.testing.assert_array_equal(our_results(text, inputs, threads=1 + seed % 3)[0], wanted)


@pytest.mark.parametrize(("m", "n", "k"), [(13, 70, 64), (40, 33, 51), (7, 64, 2100)])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_matmuls_of_bf16_sum_in_f32(m, n, k, is_transposed):
    a, b = small_integers((m, k)), small_integers((k, n))
    inputs = [a.astype(ml_dtypes.bfloat16), (b.T.copy() if is_transposed else b).astype(ml_dtypes.bfloat16)]
    left, right, result = map(type_of, (*inputs, a @ b))
    op = "matmul_transpose_b" if is_transposed else "matmul"
    body = f"%zeros = arith.constant dense<0.0> : {result}\n%out0 = linalg.{op} ins(%in0, %in1 : {left}, {right}) outs(%zeros : {result}) -> {result}"
    np.testing.assert_array_equal(our_results(kernel_program([left, right], [result], body), inputs)[0], a @ b)


@pytest.mark.parametrize(
    ("image_shape", "filter_count", "is_channels_last"),
    [((1, 32, 30, 30), 64, False), ((2, 40, 19, 29), 70, True), ((1, 33, 41, 18), 33, False)],
)
@pytest.mark.parametrize("pixel", [np.nan, np.inf, -3.4e38])
def test_a_pixel_reaches_only_its_own_windows(image_shape, filter_count, is_channels_last, pixel):
    image = small_integers(image_shape)
    filters = np.ones((filter_count, image_shape[1], 3, 3), np.float32)
    image[0, 5, 9, 6] = pixel
    exact = convolved(image.astype(float), filters, 1).astype(np.float32)
    text, inputs, wanted = convolution_case(image, filters, exact, is_channels_last)
    np.testing.assert_array_equal(Loaded(text, threads=3).call(*inputs), wanted)


WEIGHTED = """util.global private @weight = #flow.parameter.named<"model"::"weight"> : tensor<1100x150xf32>
func.func @main(%x: tensor<?x1100xf32>) -> tensor<?x150xf32> {
  %first = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %weight = util.global.load @weight : tensor<1100x150xf32>
  %rows = tensor.dim %x, %first : tensor<?x1100xf32>
  %empty = tensor.empty(%rows) : tensor<?x150xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<?x150xf32>) -> tensor<?x150xf32>
  %y = linalg.matmul ins(%x, %weight : tensor<?x1100xf32>, tensor<1100x150xf32>) outs(%zeros : tensor<?x150xf32>) -> tensor<?x150xf32>
  return %y : tensor<?x150xf32>
}"""


def test_a_weight_of_bytes_is_packed_once_whatever_the_rows_need(tmp_path, monkeypatch):
    weight = small_integers((1100, 150), np.int8)
    safetensors.numpy.save_file({"weight": weight}, path := tmp_path / "weights.safetensors")
    source = WEIGHTED.replace("1100xf32", "1100xi8").replace("1100x150xf32", "1100x150xi8")
    source = source.replace("f32", "i32").replace("0.0", "0")
    module = Loaded(compiled(source), parameters=(ParameterFile("model", str(path)),), threads=2)
    sizes, take = [], KeptWeights._take
    monkeypatch.setattr(KeptWeights, "_take", lambda self, size: sizes.append(size) or take(self, size))
    for rows in (20, 20, 1, 130):
        x = small_integers((rows, 1100), np.int8)
        np.testing.assert_array_equal(module.call(x), x.astype(np.int32) @ weight)
    assert len(sizes) == 1 and sizes[0] < 1.5 * weight.nbytes


def test_weights_are_packed_once_for_all_sizes_unless_memory_is_short(tmp_path):
    weight = small_integers((1100, 150))
    safetensors.numpy.save_file({"weight": weight}, path := tmp_path / "weights.safetensors")
    parameters = (ParameterFile("model", str(path)),)
    for memory_limit in (None, 3 << 20):
        module = Loaded(compiled(WEIGHTED), parameters=parameters, threads=2, memory_limit=memory_limit)
        for seed, rows in enumerate((20, 20, 7, 130, 20)):
            x = small_integers((rows, 1100), seed=seed)
            np.testing.assert_array_equal(module.call(x), x @ weight)
        assert module.has_step(PackAhead)
        total = our_profile(compiled(WEIGHTED), [x], parameters=parameters, memory_limit=memory_limit).total
        assert (total.packed_bytes >= weight.nbytes) == (memory_limit is None)
