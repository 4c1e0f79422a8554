"""Layers of networks as kernel IR with their answers from numpy, and a way to run any plan for them on this machine."""

import ctypes
import math
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dispatchlens_analyses.kernels.folds import reduction
from dispatchlens_analyses.kernels.ir import GRID_SLOTS, Buffer, Kernel, Nest, Store, counters_for
from dispatchlens_analyses.symbolic.building import build
from dispatchlens_analyses.symbolic.nodes import Node, Parameter, constant
from dispatchlens_analyses.symbolic.sizes import evaluate
from dispatchlens_hal.compiler.assembling import assemble
from dispatchlens_hal.compiler.emit.stages import emit_module
from dispatchlens_hal.compiler.schedule import schedule
from dispatchlens_hal.compiler.stages import stage_name
from dispatchlens_hal.compiler.target import Instruments, host_target
from dispatchlens_native.objects import LoadedObject
from tests.reference.verifier import verify_schedule
from tests.support import small_integers

_STAGE = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 7)
_UNTOUCHED = 1234.0
_MARGIN = 256  # Elements behind each array, which no store may reach.
SIZE = Parameter(GRID_SLOTS, "i32")
DYNAMIC = build("index_castui", "index", SIZE)


def f32(op, *operands):
    return build(op, "f32", *(value if isinstance(value, Node) else constant(value, "f32") for value in operands))


def total(extents, term):
    return reduction("addf", constant(0, "f32"), extents, lambda counters: term(*counters))


def nest(extents, store):
    counters = counters_for(extents)
    return Nest(counters, list(extents), [Store(*store(*counters))])


class Layer:
    """A kernel whose last buffer is its result. `answer` takes the other arrays, and `inside` is what is written."""

    def __init__(self, shapes, statements, answer, weights=(), inside=...):
        self.shapes, self.answer, self.weights, self.inside = shapes, answer, weights, inside
        buffers = [Buffer("f32", shape, binding=number) for number, shape in enumerate(shapes)]
        self.kernel = Kernel(statements(*buffers), {GRID_SLOTS: SIZE})

    def target(self, processor):
        return replace(processor, constant_bindings=self.weights)

    def check(self, processor, steps=None, sizes=(0,)):
        """Plans for a processor, compiles that plan for this one, and compares with numpy. Returns the schedule."""
        scheduled = schedule(self.kernel, self.target(processor), steps)
        verify_schedule(scheduled)
        host = host_target()
        code = LoadedObject(assemble(emit_module(scheduled, host, Instruments()), host.processor).code)
        for size in sizes:
            self._check_at(scheduled, code, size)
        return scheduled

    def _check_at(self, scheduled, code, size):
        def number(index):
            return evaluate(index, {SIZE: size})

        *input_shapes, result_shape = ([*map(number, shape)] for shape in self.shapes)
        inputs = [small_integers(shape, seed=seed) / np.float32(4) for seed, shape in enumerate(input_shapes)]
        count = math.prod(result_shape)
        got, wanted = np.full((2, count + _MARGIN), _UNTOUCHED, np.float32)
        wanted[:count].reshape(result_shape)[self.inside] = self.answer(*inputs)

        bindings = np.array([array.ctypes.data for array in (*inputs, got)])
        parameters = np.array([0] * GRID_SLOTS + [size])
        sizes = (max(map(number, scheduled.scratch.private_bytes_by_stage)), number(scheduled.scratch.shared_bytes))
        arenas = [np.zeros(length + _MARGIN, np.uint8) for length in sizes]
        for position, stage in enumerate(scheduled.stages):
            run = _STAGE(code.address(stage_name(position)))
            for workgroup in range(number(stage.count)):
                run(bindings.ctypes.data, parameters.ctypes.data, workgroup, *(a.ctypes.data for a in arenas), 0, 0)
        np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-5)
        assert not any(arena[-_MARGIN:].any() for arena in arenas)


ACTIVATIONS = {
    "none": (lambda x: x, lambda x: x),
    "clamp": (lambda x: f32("minimumf", f32("maximumf", x, 0), 6), lambda x: x.clip(0, 6)),
    "silu": (lambda x: f32("divf", x, f32("addf", f32("exp", f32("negf", x)), 1)), lambda x: x / (1 + np.exp(-x))),
    "erf": (lambda x: f32("erf", f32("divf", x, 3)), lambda x: np.vectorize(math.erf)(x / 3)),
}


def linear(rows, columns, depth, activation="none", weights=(1, 2)):
    formula, function = ACTIVATIONS[activation]

    def statements(x, w, bias, y):
        def store(m, n):
            product = total([depth], lambda k: f32("mulf", x.load([m, k]), w.load([n, k])))
            return y.load([m, n]), formula(f32("addf", product, bias.load([n])))

        return [nest([rows, columns], store)]

    shapes = [(rows, depth), (columns, depth), (columns,), (rows, columns)]
    return Layer(shapes, statements, lambda x, w, bias: function(x @ w.T + bias), weights)


def convolution(side, channels, filters, window, stride=1, activation="clamp"):
    """Channels last, into the inside of a padded result. Without `filters`, it is depthwise."""
    formula, function = ACTIVATIONS[activation]
    outputs = filters or channels

    def statements(image, w, result):
        def store(y, x, f):
            def term(u, v, c=None):
                pixel = image.load([y * stride + u, x * stride + v, c or f])
                return f32("mulf", pixel, w.load([f, c or 0, u, v]))

            return result.load([y + 1, x + 1, f]), formula(total([window, window, *[channels] * bool(filters)], term))

        return [nest([side, side, outputs], store)]

    def answer(image, w):
        windows = sliding_window_view(image, (window, window), (0, 1))[::stride, ::stride]
        return function(np.einsum("yxcuv,fcuv->yxf" if filters else "yxfuv,fcuv->yxf", windows, w))

    extent = (side - 1) * stride + window
    shapes = [(extent, extent, channels), (outputs, channels if filters else 1, window, window)]
    return Layer([*shapes, (side + 2, side + 2, outputs)], statements, answer, (1,), np.s_[1:-1, 1:-1])


def softmax(rows, columns):
    def statements(x, y):
        def store(m, n):
            top = reduction("maxnumf", constant(-math.inf, "f32"), [columns], lambda k: x.load([m, *k]))

            def weight(k):
                return f32("exp", f32("subf", x.load([m, k]), top))

            return y.load([m, n]), f32("divf", weight(n), total([columns], weight))

        return [nest([rows, columns], store)]

    return Layer([(rows, columns)] * 2, statements, lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True))


def global_pooling(side, channels):
    def statements(image, sums):
        return [nest([channels], lambda c: (sums.load([c]), total([side, side], lambda y, x: image.load([y, x, c]))))]

    return Layer([(side, side, channels), (channels,)], statements, lambda image: image.sum((0, 1)))


def transpose(rows, columns):
    def statements(x, y):
        return [nest([columns, rows], lambda n, m: (y.load([n, m]), x.load([m, n])))]

    return Layer([(rows, columns), (columns, rows)], statements, np.transpose)
