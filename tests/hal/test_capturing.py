"""The tensors of a dispatch, and a kernel's values at its first NaN, against numpy."""

import numpy as np
import pytest

from dispatchlens_analyses.errors import InputError
from dispatchlens_grammar.values.scalars import numpy_type
from dispatchlens_hal.protocol.findings import Check
from dispatchlens_hal.protocol.requests import CaptureRequest, SanitizeRequest
from tests.programs import N_TIMES
from tests.sample_kernels import SAMPLE_KERNELS
from tests.support import compiled, job, kernel_program, our_results, perform


def captured(folder, text, inputs, site=0, execution=0, most_bytes=1 << 20):
    """Returns a capture, and the values of its tensors by their role and number."""
    request = CaptureRequest(
        job=job(text, inputs), site=site, execution=execution, folder=str(folder), most_bytes=most_bytes
    )
    capture = perform(request)
    return capture, {
        (tensor.role, tensor.number): np.fromfile(tensor.path, numpy_type(tensor.element)).reshape(tensor.shape)
        for tensor in capture.tensors
        if tensor.path
    }


def first_nan(text, inputs):
    (first,) = perform(SanitizeRequest(job=job(text, inputs), checks=frozenset({Check.NAN}))).first_values
    return first.element, {value.op: value for value in first.values}


def test_each_execution_of_a_site_in_a_loop_with_dynamic_sizes(tmp_path):
    text, x = compiled(N_TIMES), np.array([0.5, 1.5, -1], np.float32)
    capture, last = captured(tmp_path, text, [x], execution=2)
    _, before = captured(tmp_path, text, [x], execution=1)
    assert capture.sites[0].executions == 3
    np.testing.assert_array_equal(last["output", 0], our_results(text, [x])[0])
    np.testing.assert_array_equal(last["input", 0], before["output", 0])
    assert not np.array_equal(last["input", 0], last["output", 0])
    with pytest.raises(InputError, match="runs only 3 times"):
        captured(tmp_path, text, [x], execution=3)


def test_packed_integers_are_unpacked_and_outputs_are_kept_first(tmp_path):
    body = """%wide = arith.extsi %in0 : tensor<6xi8> to tensor<6xi32>
    %out0 = arith.trunci %wide : tensor<6xi32> to tensor<6xi4>"""
    text = kernel_program(["tensor<6xi8>"], ["tensor<6xi4>"], body)
    x = np.array([-8, -1, 0, 1, 7, 3], np.int8)
    capture, values = captured(tmp_path, text, [x], most_bytes=8)
    np.testing.assert_array_equal(values["output", 0], x)
    assert [tensor.role for tensor in capture.tensors if tensor.path is None] == ["input"]


def test_the_values_at_a_nan_that_the_kernel_swallows():
    body = """%zero = arith.constant 0.0 : f32
    %out0 = linalg.map ins(%in0 : tensor<2x3xf32>) outs(%empty0 : tensor<2x3xf32>) (%x: f32, %unused: f32) {
      %root = math.sqrt %x : f32
      %is_positive = arith.cmpf ogt, %root, %zero : f32
      %kept = arith.select %is_positive, %root, %zero : f32
      linalg.yield %kept : f32
    }"""
    text = kernel_program(["tensor<2x3xf32>"], ["tensor<2x3xf32>"], body)
    element, values = first_nan(text, [np.array([[1, 4, 9], [16, -25, -36]], np.float32)])
    assert element == [1, 1]
    assert (values["math.sqrt"].operands, values["math.sqrt"].value) == ([-25], "nan")
    assert (values["arith.cmpf"].value, values["arith.select"].operands) == (0, [0, "nan", 0])
    assert (values["linalg.map"].indices, values["linalg.map"].value) == ([1, 1], 0)


def test_a_nan_is_followed_through_a_softmax_and_a_matmul_to_its_input():
    kernel = SAMPLE_KERNELS["matmul"]
    left, right, bias = kernel.arrays()
    left[3, 5] = np.nan
    element, values = first_nan(kernel.text(), [left, right, bias])
    assert element == [3, 0]
    assert values["linalg.broadcast"].value == bias[values["linalg.broadcast"].indices[1]]
    assert values["linalg.matmul"].value == "nan"
    last_load = values["iree_tensor_ext.dispatch.tensor.load"]
    assert last_load.value == bias[last_load.indices[0]]
