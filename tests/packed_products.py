"""Quantised products, built in the kernel IR beside numpy's answer, and a way to run them for any target."""

import contextlib
import ctypes

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dispatchlens_analyses.kernels.elements import cast
from dispatchlens_analyses.kernels.folds import reduction
from dispatchlens_analyses.kernels.ir import GRID_SLOTS, Buffer, Kernel, Nest, Store, counters_for
from dispatchlens_analyses.symbolic.building import build
from dispatchlens_analyses.symbolic.nodes import Parameter, constant
from dispatchlens_analyses.symbolic.sizes import evaluate
from dispatchlens_hal.compiler.assembling import assemble
from dispatchlens_hal.compiler.emit.stages import emit_module
from dispatchlens_hal.compiler.stages import stage_name
from dispatchlens_hal.compiler.target import Instruments, host_target
from dispatchlens_native.objects import LoadedObject

_ELEMENTS = {
    "s8": (np.int8, "i8"),
    "u8": (np.uint8, "i8"),
    "s4": (np.int8, "i4"),
    "u4": (np.uint8, "i4"),
    "i32": (np.int32, "i32"),
    "i64": (np.int64, "i64"),
    "f32": (np.float32, "f32"),
    "f16": (np.float16, "f16"),
    "bf16": (ml_dtypes.bfloat16, "bf16"),
}
_FLUSHING = 0x9FC0
_Stage = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 7)


def object_code(scheduled, target):
    return assemble(emit_module(scheduled, target, Instruments()), target.processor).code


@contextlib.contextmanager
def flushing_subnormals():
    """Sets x86's control register as IREE's workers do, and checks that the block leaves it so."""
    source = """declare void @llvm.x86.sse.stmxcsr(ptr) declare void @llvm.x86.sse.ldmxcsr(ptr)
    define void @swap(ptr %old, ptr %new) {
      call void @llvm.x86.sse.stmxcsr(ptr %old) call void @llvm.x86.sse.ldmxcsr(ptr %new) ret void }"""
    code = LoadedObject(assemble(source, host_target().processor).code)
    swap = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(code.address("swap"))
    before, during = ctypes.c_uint32(), ctypes.c_uint32(_FLUSHING)
    swap(ctypes.byref(before), ctypes.byref(during))
    try:
        yield
    finally:
        swap(ctypes.byref(during), ctypes.byref(before))
    assert during.value & _FLUSHING == _FLUSHING


class Operand:
    """An array in a binding. Indexing it with counters gives a load, converted to the type that it is computed in."""

    def __init__(self, buffer, array, kind):
        self.buffer = buffer
        self.array = array.astype(np.float64)
        self._is_signed = array.dtype.kind != "u"
        self._kind = kind

    def __getitem__(self, indices):
        return cast(self.buffer.load(indices), self._kind, self._is_signed)


class Case:
    """One nest with its data. Floats are small integers, so that any order of a sum is exact."""

    def __init__(self):
        self.memory = []  # The bytes of each binding.
        self.weights = ()
        self.values = {}
        self._code = None
        self._generator = np.random.default_rng(0)

    def size(self, size):
        """Returns an extent. A negative number stands for a dynamic one."""
        if size >= 0:
            return size
        parameter = Parameter(GRID_SLOTS + len(self.values), "i32")
        self.values[parameter] = -size
        return build("index_castui", "index", parameter)

    def operand(self, element, shape, kind, is_weight=False):
        dtype, stored = _ELEMENTS[element]
        bits = int(element[1:]) if element[0] in "su" else 3
        low = 0 if element[0] == "u" else -(1 << bits - 1)
        sizes = [evaluate(size, self.values) for size in shape]
        array = np.asarray(self._generator.integers(low, low + (1 << bits), sizes, np.int16)).astype(dtype)
        if array.size > 8:  # The first products are as large as they can be, where saturating would show.
            array.flat[:8] = low or (1 << bits) - 1
        data = array.reshape(-1).view(np.uint8)
        self.weights += (len(self.memory),) * is_weight
        self.memory.append(data[::2] & 15 | data[1::2] << 4 if stored == "i4" else data.copy())
        return Operand(Buffer(stored, tuple(shape), binding=len(self.memory) - 1), array, kind)

    def sums(self, kind, shape, depth, factors_at, wanted, order=None):
        """Makes the kernel, which stores the sum of `factors_at(*point, *step)`, with its axes in this order."""
        point = counters_for(shape)
        order = order or range(len(shape))
        add, multiply = ("addf", "mulf") if kind == "f32" else ("addi", "muli")
        total = reduction(add, constant(0, kind), depth, lambda step: build(multiply, kind, *factors_at(*point, *step)))
        extents, counters = ([each[axis] for axis in order] for each in (shape, point))
        nest = Nest(counters, extents, [Store(self.operand(kind, extents, kind).buffer.load(counters), total)])
        return self.store(nest, wanted.transpose(*order).astype(_ELEMENTS[kind][0]))

    def store(self, nest, wanted):
        """Makes the kernel of a nest that stores to the last operand."""
        self.kernel = Kernel([nest], {parameter.slot: parameter for parameter in self.values})
        self.wanted = wanted
        return self

    def result_in(self, memory):
        return np.frombuffer(memory, self.wanted.dtype).reshape(self.wanted.shape)

    def result(self, scheduled, target):
        """Runs a schedule of the kernel on this machine. It must be the same one each time."""
        code = self._code = self._code or LoadedObject(object_code(scheduled, target))
        sizes = (max(evaluate(size, self.values) for size in scheduled.scratch.private_bytes_by_stage),)
        sizes += (evaluate(scheduled.scratch.shared_bytes, self.values),)
        arenas = [np.full(size + 1, 255, np.uint8) for size in sizes]
        bindings = np.array([data.ctypes.data for data in self.memory])
        parameters = np.array([0] * GRID_SLOTS + list(self.values.values()))
        self.memory[-1][:] = 255
        for number, stage in enumerate(scheduled.stages):
            for workgroup in range(evaluate(stage.count, self.values)):
                addresses = (array.ctypes.data for array in arenas)
                arguments = (bindings.ctypes.data, parameters.ctypes.data, workgroup, *addresses, 0, 0)
                _Stage(code.address(stage_name(number)))(*arguments)
        return self.result_in(self.memory[-1])


def _centered(value, zero):
    return build("subf" if value.type == "f32" else "subi", value.type, value, zero)


def byte_matmul(rows, columns, depth, elements=("u8", "s8"), heads=1, kind="i32", is_weight=True, zeros="ab"):
    """A has a zero point for each row, and B one for each column. Heads come first in the result."""
    case = Case()
    rows, depth = case.size(rows), case.size(depth)
    a, a_zero = (case.operand(elements[0], shape, kind) for shape in ([rows, depth], [rows, 1]))
    b, b_zero = (case.operand(elements[1], [size, heads, columns], kind, is_weight) for size in (depth, 1))

    def factors_at(head, row, column, step):
        left, right = a[row, step], b[step, head, column]
        left = _centered(left, a_zero[row, 0]) if "a" in zeros else left
        return left, _centered(right, b_zero[0, head, column]) if "b" in zeros else right

    left, right = a.array - ("a" in zeros) * a_zero.array, b.array - ("b" in zeros) * b_zero.array
    return case.sums(kind, [heads, rows, columns], [depth], factors_at, left @ right.transpose(1, 0, 2))


def byte_convolution(side, channels, filters, window, stride=1, dilation=1, groups=1, is_channels_last=False):
    case = Case()
    reach = (window - 1) * dilation + 1
    image_side = (side - 1) * stride + reach
    order = (2, 3, 0, 1) if is_channels_last else (0, 1, 2, 3)
    shape = (groups, channels, image_side, image_side)
    image, zero = case.operand("u8", [shape[axis] for axis in order], "i32"), case.operand("u8", [1], "i32")
    weight = case.operand("s8", [groups, filters, channels, window, window], "i32", is_weight=True)

    def factors_at(group, number, y, x, channel, down, across):
        place = (group, channel, y * stride + down * dilation, x * stride + across * dilation)
        pixel = image[[place[axis] for axis in order]]
        return _centered(pixel, zero[[0]]), weight[group, number, channel, down, across]

    windows = sliding_window_view(image.array.transpose(order) - zero.array, (reach, reach), (2, 3))
    windows = windows[:, :, ::stride, ::stride, ::dilation, ::dilation]
    wanted = np.einsum("gcyxhw,gfchw->gfyx", windows, weight.array, optimize=True)
    return case.sums("i32", [groups, filters, side, side], [channels, window, window], factors_at, wanted, order)


def weighted_matmul(
    rows, columns, groups, size, element="s4", has_zeros=False, has_columns_first=False, scales="f32", is_flat=False
):
    """Floats times a weight with a scale for each group, or with none. A flat sum has one loop, which it divides."""
    case = Case()
    rows = case.size(rows)
    x = case.operand("f32", [rows, groups, size], "f32")

    def laid_out(group, step, column):
        return [column, group, step] if has_columns_first else [group, step, column]

    weight = case.operand(element, laid_out(groups, size, columns), "f32", is_weight=True)
    zero = case.operand(element, laid_out(groups, 1, columns), "f32", is_weight=True)
    scale = case.operand(scales or "f32", laid_out(groups, 1, columns), "f32", is_weight=True)

    def factors_at(row, column, *steps):
        group, step = (steps[0] // size, steps[0] % size) if is_flat else steps
        value, of_group = weight[laid_out(group, step, column)], laid_out(group, 0, column)
        value = _centered(value, zero[of_group]) if has_zeros else value
        return x[row, group, step], build("mulf", "f32", value, scale[of_group]) if scales else value

    case.dequantized = real = (weight.array - has_zeros * zero.array) * (scale.array if scales else 1)
    wanted = np.tensordot(x.array, real, [(1, 2), (1, 2) if has_columns_first else (0, 1)])
    return case.sums("f32", [rows, columns], [groups * size] if is_flat else [groups, size], factors_at, wanted)
