"""A strided transposed convolution is imported as plain ones, which give what ONNX Runtime gives."""

import numpy as np

from dispatchlens.workspace.importers.onnx.program import import_model
from tests.onnx_models import Fed, Graph, floats


def test_each_phase_is_a_convolution(tmp_path):
    graph = Graph()
    vocoder = (Fed(floats(1, 3, 5), dynamic=(2,)), floats(3, 2, 8), floats(2))
    graph.node("vocoder", "ConvTranspose", *vocoder, strides=[4], pads=[2, 2])
    uneven = (Fed(floats(2, 4, 3, 4)), floats(4, 3, 3, 5), floats(6))
    graph.node("uneven", "ConvTranspose", *uneven, strides=[2, 3], pads=[1, 4, 1, 0], output_padding=[1, 2], group=2)
    graph.assert_runs_as_on_onnx_runtime(tmp_path)


def test_a_nan_reaches_only_the_outputs_that_depend_on_it(tmp_path):
    graph = Graph()
    x = np.array([[[1, np.nan, 2, 3]]], np.float32)
    graph.node("upsampled", "ConvTranspose", Fed(x), np.ones((1, 1, 3), np.float32), strides=[2])
    path = graph.save(tmp_path / "model.onnx")
    assert "ConvTranspose" not in str(import_model(path, str(tmp_path / "other.irpa"), {}).text)
    (result,) = graph.our_results(path)
    np.testing.assert_array_equal(result[0, 0], [1, 1, np.nan, np.nan, np.nan, 2, 5, 3, 3])
