"""IREE's microkernels for CPUs, by what their C interface says that they compute. Their machine code is not run."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.attributes import as_int, as_list
from dispatchlens_grammar.values.patterns import unquote
from dispatchlens_hal.stepping.accesses import assign, both, contents, gather, scatter, snapshot, within_sizes, writable
from dispatchlens_hal.stepping.faults import RefusalError
from dispatchlens_hal.stepping.frames import Frame
from dispatchlens_hal.stepping.memory import Value, View, row_major
from dispatchlens_hal.stepping.reading import OpReader, Step, steps
from dispatchlens_hal.stepping.reductions import combiner_of, sum_of_products
from dispatchlens_hal.stepping.scalars import apply, converted, from_bits
from dispatchlens_hal.stepping.values import Array, Data, Index, as_index, counters, index_data, number, settled, where

_TYPE_BITS = 0xFF
_UNSIGNED_RIGHT = 0x08  # The one combination of types that has an unsigned operand: s16 times u4.
_ACCUMULATES = 0x100
_SWAPS_INNER = 0x100
_SWAPS_OUTER = 0x200


class _Arguments:
    """The arguments of a call, to be taken in order."""

    def __init__(self, values: Sequence[Value]) -> None:
        self._values: Iterator[Value] = iter(values)

    def integers(self, count: int) -> list[Index]:
        values = [next(self._values, None) for _ in range(count)]
        integers = [settled(as_index(value.values)) for value in values if isinstance(value, Data)]
        if len(integers) < count:
            raise MalformedError("its arguments are not those of the microkernel")
        return integers

    def flags(self) -> int:
        (flags,) = self.integers(1)
        if not isinstance(flags, int):
            raise MalformedError("its flags must be a constant")
        return flags

    def pointer(self, stride_count: int) -> View:
        """Takes a buffer, an offset and some strides. The view has no sizes yet."""
        buffer = next(self._values, None)
        if not isinstance(buffer, View):
            raise MalformedError("its arguments are not those of the microkernel")
        offset, *strides = self.integers(1 + stride_count)
        return buffer.laid_out(offset, (), strides)


def _shaped(pointer: View, sizes: Sequence[Index]) -> View:
    """Returns the view of a pointer whose inner axes, for which it has no strides, are row-major."""
    return pointer.laid_out(pointer.offset, sizes, [*pointer.strides, *row_major(sizes)[len(pointer.strides) :]])


def _multiply_tiles(frame: Frame, op: Op, arguments: _Arguments) -> None:
    pointers = [arguments.pointer(stride_count=1) for _ in range(3)]
    m, n, k, m0, n0, k0 = arguments.integers(6)
    flags = arguments.flags()
    left, right, output = map(_shaped, pointers, ([m, k, m0, k0], [n, k, n0, k0], [m, n, m0, n0]))

    def factor(view: View, is_signed: bool) -> Data:
        data = converted(contents(frame, op, view), output.element, is_signed)
        mask = within_sizes(view.sizes)
        return data if mask is None else where(mask, data, number(0, data.element))

    # The axes are m, n, m0, n0, k and k0.
    first = factor(left, True).moved(lambda array: array.swapaxes(1, 2)[:, None, :, None])
    second = factor(right, flags & _TYPE_BITS != _UNSIGNED_RIGHT).moved(
        lambda array: array.swapaxes(1, 2)[None, :, None]
    )
    total = sum_of_products(first, second, (4, 5), output.element)
    if flags & _ACCUMULATES:
        total = apply(combiner_of("add", output.element), contents(frame, op, output), total)
    assign(frame, op, output, total)


def _plain_indices(packed: View, plain: View, flags: int) -> tuple[list[Index], Array]:
    """Returns the indices in the plain matrix of each packed element, and whether it lies inside that."""
    positions = counters(packed.shape)
    outer = positions[1::-1] if flags & _SWAPS_OUTER else positions[:2]
    inner_axes = (3, 2) if flags & _SWAPS_INNER else (2, 3)
    rows, columns = (tile * packed.sizes[axis] + positions[axis] for tile, axis in zip(outer, inner_axes))
    is_inside = both((rows < plain.sizes[0]) & (columns < plain.sizes[1]), within_sizes(packed.sizes))
    assert is_inside is not None
    return [rows, columns], is_inside


def _pack(frame: Frame, op: Op, arguments: _Arguments) -> None:
    source, target = arguments.pointer(stride_count=2), arguments.pointer(stride_count=2)
    plain, packed = _shaped(source, arguments.integers(2)), _shaped(target, arguments.integers(4))
    padding = Data(from_bits(np.atleast_1d(arguments.integers(1)[0]), plain.element), plain.element)
    indices, is_inside = _plain_indices(packed, plain, arguments.flags())
    assign(frame, op, packed, where(is_inside, gather(frame, op, plain, indices, is_inside), padding))


def _unpack(frame: Frame, op: Op, arguments: _Arguments) -> None:
    source, target = arguments.pointer(stride_count=2), arguments.pointer(stride_count=2)
    packed, plain = _shaped(source, arguments.integers(4)), _shaped(target, arguments.integers(2))
    indices, is_inside = _plain_indices(packed, plain, arguments.flags())
    scatter(frame, op, plain, indices, gather(frame, op, packed, counters(packed.shape), is_inside), is_inside)


MICROKERNELS: dict[str, Callable[[Frame, Op, _Arguments], None]] = {
    "iree_uk_mmt4d": _multiply_tiles,
    "iree_uk_pack": _pack,
    "iree_uk_unpack": _unpack,
}


def call_microkernel(frame: Frame, op: Op, name: str, arguments: Sequence[Value]) -> Data:
    """Runs a microkernel, and returns its status."""
    MICROKERNELS[name](frame, op, _Arguments(arguments))
    return number(0, "i32")


@steps("iree_codegen.ukernel.generic")
def microkernel(op: OpReader) -> Step:
    name = unquote(op.view.require("u_kernel_fn_name"))
    if name not in MICROKERNELS:
        raise RefusalError(f"the microkernel {name} is not supported", op.source_op)
    inputs, outputs, others = (op.view.all(field) for field in ("input", "output", "operand"))
    strided_axes = [list(map(as_int, as_list(axes))) for axes in op.view.listed("strided_dims")]

    def compute(frame: Frame) -> list[Value]:
        targets = [writable(frame, op.source_op, _compact(frame, op, frame.view(each))) for each in outputs]
        views = [*(_compact(frame, op, frame.view(each)) for each in inputs), *targets]
        arguments: list[Value] = []
        for view, axes in zip(views, strided_axes, strict=True):
            arguments += [view, index_data(view.offset), *(index_data(view.strides[axis]) for axis in axes)]
        status = call_microkernel(frame, op.source_op, name, [*arguments, *(frame[each] for each in others)])
        return [*(target for target in targets if target.is_tensor), status]

    return op.gives_all(compute)


def _compact(frame: Frame, op: OpReader, view: View) -> View:
    """Returns a tensor whose axes are all row-major, as a microkernel takes those to be that it has no stride for."""
    return snapshot(frame, op.source_op, view) if view.is_tensor else view
