"""A 3x3 convolution by Winograd's method gives the direct sum, whatever its pixels and its weights hold."""

import numpy as np
import pytest

from dispatchlens.workspace.importers.onnx.program import import_model
from dispatchlens_analyses.host.segments import segments_of
from dispatchlens_analyses.kernels.ir import Branch, all_statements
from dispatchlens_hal.compiler.library import KernelLibrary
from dispatchlens_hal.compiler.target import host_target
from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.device.device import Device, DeviceOptions
from dispatchlens_hal.device.instance import Instance
from dispatchlens_hal.graph.passes import GraphOptions, graph_of
from dispatchlens_hal.protocol.jobs import ParameterFile
from tests.onnx_models import Fed, Graph
from tests.support import compiled, job, program

CHANNELS, FILTERS = 67, 90  # Neither fills whole vectors.
SHAPE = (2, CHANNELS, 9, 13)
ROUNDING = 2.0**-24
TOLERANCE = 2**12 * ROUNDING  # Beside a marker, a result may lose some 11 bits before it is summed directly.


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def awkward_filters():
    """Returns dense filters, and after them one of each kind whose products Winograd's method would get wrong."""
    filters = normal(0, FILTERS, CHANNELS, 3, 3) / 24
    mean, identity, shift, causal, pruned, difference, faint, zero, tiny, huge, infinite, missing = filters[-12:]
    identity[:] = shift[:] = difference[:] = zero[:] = 0
    identity[0, 1, 1] = shift[1, 0, 2] = 1
    mean[:] = 0.01
    mean[:, 2] = 0
    causal[:, 2] = causal[:, 1, 1:] = 0
    pruned *= normal(1, *pruned.shape) > 1
    difference[0, 1, 1], difference[1, 1, 1], difference[2, 0, 0] = 0.3, -0.3, 0.7
    faint[:, 0] *= 1e-9
    tiny *= 1e-20
    huge[5, 2, 2] = 1e12
    infinite[3, 0, 1], missing[4, 2, 0] = np.inf, np.nan
    return filters


WEIGHTS, BIAS = awkward_filters(), normal(2, FILTERS) * (np.arange(FILTERS) < 40)


def residual_for(image):
    """Like the bias, it is 0 for the awkward filters, and so hides no error of theirs."""
    return normal(3, len(image), FILTERS, *image.shape[2:]) * (np.arange(FILTERS) < 20)[:, None, None]


class Layer:
    """`convolution(x) + bias + residual` on our device, as a graph."""

    def __init__(self, folder, dynamic):
        graph = Graph()
        operands = (Fed(np.zeros(SHAPE, np.float32), dynamic), WEIGHTS, BIAS)
        sums = graph.node("sums", "Conv", *operands, pads=[1] * 4, is_inner=True)
        graph.node("result", "Add", sums, Fed(residual_for(np.empty(SHAPE)), dynamic))
        model = import_model(graph.save(folder / "model.onnx"), str(folder / "weights.irpa"), {})
        self.text = compiled(model.text)
        self.files = (ParameterFile("model", model.weights_path),)
        self.program = program(self.text)
        self.instances = {}

    def __call__(self, image, threads=2, keeps_weights=True):
        work = job(self.text, [image, residual_for(image)], function="main", parameters=self.files, threads=threads)
        call = Call(self.program, work)
        if (threads, keeps_weights) not in self.instances:
            device = Device(
                DeviceOptions(work.settings, keeps_weights=keeps_weights, graphs=GraphOptions()), KernelLibrary()
            )
            self.instances[threads, keeps_weights] = Instance(self.program, device)
            self.instances[threads, keeps_weights].prepare(call)
        instance = self.instances[threads, keeps_weights]
        (result,) = instance.typed_results(call.function, instance.call(call))
        assert any(map(uses_winograd, instance.device.graph_launcher.graphs.values()))
        return result.values.copy()


def uses_winograd(graph):
    return any(
        isinstance(each, Branch) for step in graph.steps for each in all_statements(step.kernel.kernel.statements)
    )


@pytest.fixture(scope="module")
def layer(tmp_path_factory):
    return Layer(tmp_path_factory.mktemp("static"), dynamic=())


def convolved(image, weights):
    padded = np.pad(image.astype(np.float64), [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(2, 3))
    return np.einsum("ncyxij,kcij->nkyx", windows, weights.astype(np.float64), optimize=True)


def assert_is_the_direct_sum(got, image):
    """Each result may be off by a small share of its own terms, so one whose terms are all 0 must be exact."""
    with np.errstate(all="ignore"):
        added = BIAS[:, None, None], residual_for(image)
        wanted = convolved(image, WEIGHTS) + sum(added)
        terms = convolved(abs(image), abs(WEIGHTS)) + sum(map(abs, added))
        is_finite = np.isfinite(wanted)
        np.testing.assert_array_equal(got[~np.isfinite(terms)], wanted[~np.isfinite(terms)])
        # Whether a sum of larger terms overflows depends on its order.
        is_judged = is_finite & (terms <= np.finfo(np.float32).max)
        is_right = abs(got - wanted) <= TOLERANCE * terms + np.finfo(np.float32).tiny
    assert is_right[is_judged].all()


def test_dense_filters_round_ordinary_pixels_about_as_a_direct_sum_does(layer):
    image = normal(4, *SHAPE)
    got = layer(image)
    assert_is_the_direct_sum(got, image)
    wanted = convolved(image, WEIGHTS[:60]) + (BIAS[:, None, None] + residual_for(image))[:, :60]
    assert np.linalg.norm(got[:, :60] - wanted) < 8 * ROUNDING * np.linalg.norm(wanted)


@pytest.mark.parametrize("marker", [np.nan, np.inf, -3.4e38, 1e20, -9999, 300])
@pytest.mark.parametrize("channels", [slice(1), slice(2), slice(None)], ids=["one", "two", "all"])
def test_a_marker_spoils_no_result_that_does_not_depend_on_it(layer, marker, channels):
    image = normal(5, *SHAPE)
    image[1] *= normal(6, *SHAPE[2:]) > 0.5  # There the markers stand among zeros.
    for y, x in [(0, 0), (3, 4), (4, 9), (7, 2), (8, 12)]:
        image[:, channels, y, x] = marker
    assert_is_the_direct_sum(layer(image), image)


def test_a_marker_of_any_size_costs_a_result_few_bits(layer):
    image = 1 + normal(13, *SHAPE) / 4
    markers = image[:, :, 1::3, 1::3]
    markers[0], markers[1, 0] = np.geomspace(30, 1e6, 12).reshape(3, 4), np.geomspace(30, 1e4, 12).reshape(3, 4)
    assert_is_the_direct_sum(layer(image), image)


def test_a_nan_hides_no_huge_pixel_beside_it(layer):
    for y, x in np.ndindex(2, 2):
        image = normal(7, *SHAPE)
        image[0, 0, 3 + y, 4 + x] = image[1, 0, 3 + y, 4 + x] = np.nan
        image[0, 0, 5 + y, 4 + x] = image[1, 0, 3 + y, 6 + x] = 1e20
        assert_is_the_direct_sum(layer(image), image)


@pytest.mark.parametrize("scale", [1e-30, 1, 1e22])
def test_channels_and_pixels_may_have_any_scale(layer, scale):
    image = normal(8, *SHAPE) * scale
    image[0] *= 10 ** normal(9, *SHAPE[1:])
    image[1, 7] *= 1e9
    image[1, 0, ::3, ::4] *= 1e5
    assert_is_the_direct_sum(layer(image), image)


def test_the_values_depend_neither_on_the_threads_nor_on_whether_weights_are_kept(layer):
    image = normal(10, *SHAPE)
    image[0, 0, 4, 4] = -9999
    np.testing.assert_array_equal(layer(image, threads=5, keeps_weights=False), layer(image))


def test_one_kernel_serves_every_batch_and_every_size_of_image(tmp_path):
    layer = Layer(tmp_path, dynamic=(0, 2, 3))
    for batch, height, width in [(1, 1, 1), (3, 2, 7), (1, 15, 16)]:
        image = normal(11, batch, CHANNELS, height, width)
        image[-1, 0, -1, -1] = 1e20
        assert_is_the_direct_sum(layer(image), image)


def test_the_method_needs_room_for_its_larger_weights(layer):
    assert not GraphOptions().within(5 * WEIGHTS.nbytes, layer.program).uses_winograd
    assert GraphOptions().within(7 * WEIGHTS.nbytes, layer.program).uses_winograd


def test_other_convolutions_and_those_that_gain_nothing_stay_direct(tmp_path):
    graph = Graph()
    for name, (filters, channels, side, attributes) in {
        "strided": (64, 64, 16, {"strides": [2, 2]}),
        "dilated": (64, 64, 16, {"dilations": [2, 2]}),
        "grouped": (128, 64, 16, {"group": 2}),
        "thin": (8, 8, 16, {}),
        "tiny": (64, 64, 1, {}),
    }.items():
        image = Fed(np.zeros((1, channels * attributes.get("group", 1), side, side), np.float32))
        graph.node(name, "Conv", image, normal(12, filters, channels, 3, 3), pads=[1] * 4, **attributes)
    module = program(compiled(import_model(graph.save(tmp_path / "model.onnx"), str(tmp_path / "w.irpa"), {}).text))
    segments = [segment for function in module.functions for segment in segments_of(module, function)]
    assert segments
    assert not any(uses_winograd(graph_of(module, segment, host_target(2), GraphOptions(), {})) for segment in segments)
