"""The graph splits a transposed convolution into phases, which multiply no zeros."""

import math

import numpy as np

from dispatchlens_analyses.kernels.folds import folds_in
from dispatchlens_analyses.kernels.ir import all_expressions
from tests.hal.test_graphs import job_of, run_as_graphs
from tests.onnx_models import Fed, Graph, floats
from tests.support import assert_close


def run(graph, folder):
    """Returns the results, and the lengths of the sums that the kernels have."""
    results, steps = run_as_graphs(job_of(graph, folder))
    folds = (loop for step in steps for loop in folds_in(all_expressions(step.kernel.kernel.statements)))
    return results, {math.prod(loop.extents) for loop in folds}


def test_each_phase_sums_only_the_taps_that_meet_the_input(tmp_path):
    graph = Graph()
    vocoder = (Fed(floats(1, 8, 5), dynamic=(2,)), floats(8, 8, 8), floats(8))
    longer = graph.node("vocoder", "ConvTranspose", *vocoder, strides=[4], pads=[2, 2], is_inner=True)
    graph.node("again", "ConvTranspose", longer, floats(8, 2, 2), strides=[2])
    # Every other row has no tap, and the columns have two taps or one.
    uneven = {"strides": [2, 2], "dilations": [2, 3], "pads": [1, 4, 1, 0], "output_padding": [1, 0], "group": 2}
    graph.node("uneven", "ConvTranspose", Fed(floats(2, 6, 3, 4)), floats(6, 2, 2, 3), floats(4), **uneven)
    volume = (Fed(floats(1, 4, 3, 2, 3), dynamic=(2,)), floats(4, 1, 2, 2, 2), floats(4))
    graph.node("depthwise", "ConvTranspose", *volume, strides=[1, 2, 1], group=4)
    results, lengths = run(graph, tmp_path)
    for result, expected in zip(results, graph.runtime_results(), strict=True):
        assert_close(result, expected, rtol=1e-4, atol=1e-4)
    assert lengths == {8 * 2, 8, 3 * 2 * 2, 3 * 2, 2 * 2}


def test_an_infinite_weight_meets_no_zeros_but_an_infinite_input_does(tmp_path):
    graph = Graph()
    x = np.float32([[[1, 2, 3]]])
    taps = np.float32([[[np.inf, 1]]])
    graph.node("weight", "ConvTranspose", Fed(x), taps, strides=[2])
    graph.node("input", "ConvTranspose", Fed(x), Fed(taps), strides=[2])
    (by_weight, by_input), _ = run(graph, tmp_path)
    np.testing.assert_array_equal(by_weight[0, 0], [np.inf, 1, np.inf, 2, np.inf, 3])
    np.testing.assert_array_equal(by_input[0, 0], [np.inf, np.nan] * 3)
