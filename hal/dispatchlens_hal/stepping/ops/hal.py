"""How a kernel reaches its bindings, its push constants and its place in the grid."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dispatchlens_analyses.kernels.encodings import tiling_of
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.scalars import scalar_bytes, scalar_from_bytes, scalar_size
from dispatchlens_grammar.values.types import Shaped, storage_bits
from dispatchlens_hal.stepping.accesses import assign, contents, gather, scatter, snapshot, within_sizes
from dispatchlens_hal.stepping.bindings import Span
from dispatchlens_hal.stepping.frames import Frame
from dispatchlens_hal.stepping.memory import Binding, Encoded, Value, View, row_major, tensor_of
from dispatchlens_hal.stepping.ops.affine import delinearized
from dispatchlens_hal.stepping.ops.memref import cell_of, extent_of, stated_layout
from dispatchlens_hal.stepping.ops.tensor import full_shape, slicer
from dispatchlens_hal.stepping.reading import OpReader, Step, steps
from dispatchlens_hal.stepping.values import Array, Data, Index, counters, greatest, index_data, number, settled

_WORKGROUP_PREFIXES = ("flow.dispatch", "stream.dispatch", "hal.interface")
WORKGROUP_OPS = (
    *(f"{prefix}.workgroup.{name}" for prefix in _WORKGROUP_PREFIXES for name in ("id", "count")),
    "gpu.block_id",
    "gpu.grid_dim",
)


def bound_view(
    frame: Frame, op: Op, binding: int, byte_offset: Index, shaped: Shaped, dynamic_sizes: Sequence[Index]
) -> View | Encoded:
    """Returns the memory that a binding holds as a type."""
    element, cell = cell_of(shaped)
    plain_sizes = [*map(settled, full_shape(shaped, dynamic_sizes)), *cell]
    tiling = tiling_of(shaped)
    sizes = plain_sizes if tiling is None else _by_arithmetic(tiling.packed_shape, plain_sizes)
    stated_offset, strides = stated_layout(shaped, sizes)
    bits = storage_bits(element)
    if np.any(byte_offset * 8 % bits):
        raise MalformedError(f"its offset is not a whole number of {element}")
    start = settled(byte_offset * 8 // bits)
    end = start + extent_of(sizes, strides)
    span = Span(binding, element, tuple(map(greatest, sizes)), int(np.min(byte_offset)), -(-greatest(end) * bits // 8))
    origin = frame.run.origin(op, f"an element of binding {binding} that nothing wrote")
    storage = frame.run.bindings.storage(span, origin)
    # Where the type has a dynamic offset, IREE keeps the binding's own start as the base.
    base = 0 if stated_offset is None else start - stated_offset
    limit = storage.data.size if not frame.run.checks else settled(np.minimum(np.atleast_1d(end), storage.data.size))
    view = View(storage, base, limit - base, 0, (), ()).laid_out(start - base, sizes, strides)
    return view if tiling is None else Encoded(view, tuple(plain_sizes), tiling)


def _by_arithmetic(function: Callable[[Any], Any], indices: Sequence[Index]) -> list[Index]:
    """Calls a function that is typed for the compiler's symbolic indices, and needs only their operators."""
    return list(function(indices))


@steps("stream.binding.subspan", "hal.interface.binding.subspan", "flow.dispatch.tie_shape")
def subspan(op: OpReader) -> Step:
    source = op.view.optional("source")
    shaped = op.type()
    offsets, dynamic_sizes = op.indices("source_offset"), op.indices("result_dim")

    def compute(frame: Frame) -> Value:
        binding = frame[source] if source else Binding(op.view.integer("binding"))
        if not isinstance(binding, Binding):
            return binding
        return bound_view(frame, op.source_op, binding.ordinal, sum(offsets(frame)), shaped, dynamic_sizes(frame))

    return op.gives(compute)


def push_constant_data(frame: Frame, ordinal: int, element: str) -> Data:
    """Returns a push constant as the type that the kernel reads, which need not be the one that the site gave it."""
    constants = frame.run.constants
    if not 0 <= ordinal < len(constants) or not isinstance(value := constants[ordinal].value, int | float):
        raise MalformedError(f"the launch does not give push constant {ordinal}")
    size = scalar_size(element)
    content = scalar_bytes(value, constants[ordinal].type).ljust(size, b"\0")[:size]
    return number(scalar_from_bytes(content, element), element)


@steps("hal.interface.constant.load")
def push_constant(op: OpReader) -> Step:
    ordinal, element = op.view.integer("ordinal"), op.type().element
    return op.gives(lambda frame: push_constant_data(frame, ordinal, element))


def axis_of(op: OpReader) -> int:
    """Returns which of x, y and z an op asks about."""
    if op.name.startswith("gpu."):
        return ("x", "y", "z").index(op.case("axis", "dimension") or "")
    return op.view.integer("dimension")


def coordinate(positions: Array, sizes: Sequence[int], axis: int) -> Data:
    """Returns one coordinate of places in a box whose first axis changes fastest."""
    return index_data(settled(positions // math.prod(sizes[:axis]) % sizes[axis]))


@steps(*(name for name in WORKGROUP_OPS if name.endswith("id")))
def workgroup_id(op: OpReader) -> Step:
    axis = axis_of(op)
    return op.gives(lambda frame: coordinate(frame.instances.grid_position, frame.run.grid, axis))


@steps(*(name for name in WORKGROUP_OPS if not name.endswith("id")))
def workgroup_count(op: OpReader) -> Step:
    axis = axis_of(op)
    return op.gives(lambda frame: index_data(frame.run.grid[axis]))


@steps(*(f"{prefix}.workgroup.size" for prefix in _WORKGROUP_PREFIXES), "gpu.block_dim")
def workgroup_size(op: OpReader) -> Step:
    axis = axis_of(op)
    return op.gives(lambda frame: index_data(frame.run.workgroup_size[axis]))


def _plain_view(encoded: Encoded) -> View:
    """Returns a view whose offsets are the row-major positions of an encoded tensor's elements. It is never read."""
    packed = encoded.packed
    return packed.laid_out(0, encoded.sizes, row_major(encoded.sizes))


def _packed_indices(encoded: Encoded, part: View) -> list[Index]:
    """Returns where the elements of a slice of `_plain_view` lie in the packed tensor."""
    indices = delinearized(part.offset_of(counters(part.shape)), encoded.sizes)
    return _by_arithmetic(encoded.tiling.packed_indices, indices)


@steps("iree_tensor_ext.dispatch.tensor.load", "iree_codegen.load_from_buffer")
def load_tensor(op: OpReader) -> Step:
    source = op.view.one("source")
    sliced = slicer(op, op.type())

    def compute(frame: Frame) -> View:
        memory = frame[source]
        if not isinstance(memory, Encoded):
            return snapshot(frame, op.source_op, sliced(frame, frame.view(source)))
        part = sliced(frame, _plain_view(memory))
        data = gather(frame, op.source_op, memory.packed, _packed_indices(memory, part), within_sizes(part.sizes))
        return tensor_of(data, part.sizes)

    return op.gives(compute)


@steps("iree_tensor_ext.dispatch.tensor.store")
def store_tensor(op: OpReader) -> Step:
    source, target = op.view.one("source"), op.view.one("target")
    sliced = slicer(op, op.type("source"))

    def step(frame: Frame) -> None:
        memory = frame[target]
        data = contents(frame, op.source_op, frame.view(source))
        if not isinstance(memory, Encoded):
            assign(frame, op.source_op, sliced(frame, frame.view(target)), data)
            return
        whole = _plain_view(memory)
        part = sliced(frame, whole)
        packed = memory.packed
        if part.shape == whole.shape:  # The tiles are padded with zeros, as they are once the encoding is a pack.
            zeros = number(0, packed.element).moved(lambda array: np.broadcast_to(array, (*packed.shape, 1)))
            assign(frame, op.source_op, packed, zeros)
        scatter(frame, op.source_op, packed, _packed_indices(memory, part), data, within_sizes(part.sizes))

    return step
