"""tensor and bufferization, and what memref has in common with them: slices, reshapes and single elements."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from dispatchlens_analyses.kernels.checks import expect_count, expect_dimension
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.attributes import as_int, as_list
from dispatchlens_grammar.values.types import Shaped
from dispatchlens_hal.stepping.accesses import (
    assign,
    contents,
    gather,
    read_box,
    snapshot,
    within_sizes,
    writable,
    write_box,
)
from dispatchlens_hal.stepping.faults import FaultKind
from dispatchlens_hal.stepping.frames import Frame
from dispatchlens_hal.stepping.memory import Space, Storage, View, element_count, row_major, tensor_of, whole_view
from dispatchlens_hal.stepping.ops.affine import delinearized, linearized
from dispatchlens_hal.stepping.reading import OpReader, Step, steps
from dispatchlens_hal.stepping.values import Data, Index, as_index, counters, greatest, index_data, settled

Slicer = Callable[[Frame, View], View]


def full_shape(shaped: Shaped, dynamic_sizes: Sequence[Index]) -> list[Index]:
    """Returns the shape of a type, with the given sizes in place of its question marks."""
    expect_count(dynamic_sizes, shaped.dynamic_count, "dynamic sizes")
    remaining = iter(dynamic_sizes)
    return [next(remaining) if size is None else size for size in shaped.shape]


def is_workgroup_memory(text: str) -> bool:
    """Returns whether the attributes of a type or an op name the memory that a workgroup's threads share."""
    return "<workgroup>" in text or "<Workgroup>" in text or text.endswith((" 3", " 3 : i32", " 3 : i64"))


def slicer(op: OpReader, slice_type: Shaped) -> Slicer:
    """Returns the function that takes the slice which an op's offsets, sizes and strides name."""
    stated_sizes = op.view.all("static_size")
    if not stated_sizes:
        return lambda frame, view: view
    rank = len(stated_sizes)
    read = op.indices_in([*op.view.all("static_offset"), *stated_sizes, *op.view.all("static_stride")])
    kept = _kept_axes(stated_sizes, slice_type.shape)

    def sliced(frame: Frame, view: View) -> View:
        indices = read(frame)
        expect_count(indices, 3 * rank, "offsets, sizes and strides")
        offsets, sizes, strides = indices[:rank], indices[rank : 2 * rank], indices[2 * rank :]
        if frame.run.checks:
            _check_slice(frame, op.source_op, view, offsets, sizes, strides)
        return view.laid_out(
            view.offset_of(offsets),
            [*(sizes[axis] for axis in kept), *view.sizes[rank:]],
            [*(view.strides[axis] * strides[axis] for axis in kept), *view.strides[rank:]],
        )

    return sliced


def _kept_axes(sizes: Sequence[str], stated_shape: Sequence[int | None]) -> list[int]:
    """Returns the axes of a slice that its type keeps. It may leave out those of size 1."""
    kept: list[int] = []
    for axis, size in enumerate(sizes):
        unmatched = stated_shape[len(kept) :]
        can_be_dropped = size == "1" and len(sizes) - axis > len(unmatched)
        if not can_be_dropped or unmatched[:1] == (1,):
            kept.append(axis)
    if len(kept) != len(stated_shape):
        raise MalformedError("the sizes of a slice do not fit its type")
    return kept


def _check_slice(
    frame: Frame, op: Op, view: View, offsets: Sequence[Index], sizes: Sequence[Index], strides: Sequence[Index]
) -> None:
    has_elements = math.prod(np.greater(size, 0) for size in sizes)
    for offset, size, stride, extent in zip(offsets, sizes, strides, view.sizes):
        first, last, extents, matters = np.broadcast_arrays(offset, offset + (size - 1) * stride, extent, has_elements)
        is_outside = ((first < 0) | (last >= extents)) & (matters != 0)
        if is_outside.any():
            span = f"{first[is_outside][0]} to {last[is_outside][0]}"
            message = f"{op.name} takes the indices {span} where the extent is {extents[is_outside][0]}"
            frame.run.report(FaultKind.OUT_OF_BOUNDS, op, message)


@steps("tensor.empty", "bufferization.alloc_tensor")
def empty(op: OpReader) -> Step:
    shaped = op.type()
    dynamic_sizes = op.indices("result_dim")
    is_shared = op.name != "tensor.empty" and is_workgroup_memory(op.view.attribute("memory_space") or "")

    def compute(frame: Frame) -> View:
        sizes = full_shape(shaped, dynamic_sizes(frame))
        origin = frame.run.origin(op.source_op, f"an element of a {op.name} that nothing wrote")
        rows = frame.rows_in(Space.WORKGROUP) if is_shared else np.zeros(1, np.int64)
        storage = Storage.unwritten(shaped.element, Space.VALUE, int(rows.max()) + 1, element_count(sizes), origin)
        return whole_view(storage, settled(rows), sizes, is_tensor=True)._replace(is_shared=is_shared)

    return op.gives(compute)


@steps(
    "tensor.cast",
    "memref.cast",
    "memref.memory_space_cast",
    "memref.assume_alignment",
    "vector.type_cast",
    "iree_codegen.fusion_barrier",
    "iree_codegen.index_hint",
    "iree_codegen.swizzle_hint",
    "iree_gpu.buffer_resource_cast",
    "iree_vector_ext.to_layout",
    "iree_encoding.set_encoding",
    "iree_encoding.unset_encoding",
    "iree_tensor_ext.dispatch.workload.ordinal",
)
def same_value(op: OpReader) -> Step:
    source = op.view.one("source")
    return op.gives(lambda frame: frame[source])


@steps("tensor.dim", "memref.dim")
def dimension_size(op: OpReader) -> Step:
    source = op.view.one("source")
    index = op.indices("index")

    def compute(frame: Frame) -> Data:
        sizes = frame.view(source).sizes
        (axis,) = map(settled, index(frame))
        if not isinstance(axis, int):
            raise MalformedError("its dimension must be a constant")
        expect_dimension(axis, len(sizes))
        return index_data(sizes[axis])

    return op.gives(compute)


@steps("tensor.extract", "memref.load")
def extract(op: OpReader) -> Step:
    source = op.view.one("source")
    indices = op.indices("index")
    rank = len(op.view.all("index"))

    def compute(frame: Frame) -> Data:
        view = frame.view(source)
        # A memref of vectors has the axes of a vector after its own.
        shape = view.shape[rank:] if len(view.sizes) > rank else ()
        return read_box(frame, op.source_op, view, indices(frame), range(rank, len(view.sizes)), shape)

    return op.gives(compute)


@steps("tensor.insert", "memref.store")
def insert(op: OpReader) -> Step:
    scalar, target = op.view.one("scalar"), op.view.one("target")
    indices = op.indices("index")
    rank = len(op.view.all("index"))

    def compute(frame: Frame) -> View:
        view = writable(frame, op.source_op, frame.view(target))
        write_box(frame, op.source_op, view, indices(frame), range(rank, len(view.sizes)), frame.data(scalar))
        return view

    return op.gives(compute)


@steps("tensor.extract_slice", "memref.subview")
def extract_slice(op: OpReader) -> Step:
    source = op.view.one("source")
    sliced = slicer(op, op.type())
    return op.gives(lambda frame: sliced(frame, frame.view(source)))


@steps("tensor.insert_slice")
def insert_slice(op: OpReader) -> Step:
    source, target = op.view.one("source"), op.view.one("target")
    sliced = slicer(op, op.type("source"))

    def compute(frame: Frame) -> View:
        data = contents(frame, op.source_op, frame.view(source))
        result = writable(frame, op.source_op, frame.view(target))
        assign(frame, op.source_op, sliced(frame, result), data)
        return result

    return op.gives(compute)


def _groups(op: OpReader) -> list[list[int]]:
    """Returns the axes of the expanded shape that make up each axis of the collapsed one."""
    return [[as_int(item) for item in as_list(group)] for group in as_list(op.view.require("reassociation"))]


@steps("tensor.expand_shape", "memref.expand_shape")
def expand(op: OpReader) -> Step:
    source = op.view.one("source")
    groups = _groups(op)
    stated_sizes = op.indices_in(op.view.all("static_output_shape") or list(map(str, op.shape())))

    def compute(frame: Frame) -> View:
        view, sizes = frame.view(source), stated_sizes(frame)
        strides = [
            stride * inner
            for group, stride in zip(groups, view.strides)
            for inner in row_major([sizes[axis] for axis in group])
        ]
        if not groups:
            strides = [1] * len(sizes)
        rank = len(groups)
        return view.laid_out(view.offset, [*sizes, *view.sizes[rank:]], [*strides, *view.strides[rank:]])

    return op.gives(compute)


@steps("tensor.collapse_shape", "memref.collapse_shape")
def collapse(op: OpReader) -> Step:
    source = op.view.one("source")
    groups = _groups(op)
    rank = len(op.type("source").shape)

    def compute(frame: Frame) -> View:
        view = frame.view(source)
        sizes = [settled(math.prod(view.sizes[axis] for axis in group)) for group in groups]
        strides = [_group_stride(view, group) for group in groups]
        if view.is_tensor and not all(_is_contiguous(view, *each) for each in zip(groups, strides)):
            shape = list(map(greatest, sizes))
            indices = delinearized(linearized(counters(shape), sizes), view.sizes)
            data = gather(frame, op.source_op, view, indices, within_sizes(sizes))
            return tensor_of(data.moved(lambda array: np.broadcast_to(array, (*shape, array.shape[-1]))), sizes)
        return view.laid_out(view.offset, [*sizes, *view.sizes[rank:]], [*strides, *view.strides[rank:]])

    return op.gives(compute)


def _group_stride(view: View, group: Sequence[int]) -> Index:
    """Returns the stride of the innermost axis that has more than one element."""
    stride = view.strides[group[0]]
    for axis in group[1:]:
        stride = as_index(np.atleast_1d(np.where(view.sizes[axis] == 1, stride, view.strides[axis])))
    return stride


def _is_contiguous(view: View, group: Sequence[int], stride: Index) -> bool:
    sizes = [view.sizes[axis] for axis in group]
    return all(
        np.all((size <= 1) | (view.strides[axis] == inner * stride))
        for axis, size, inner in zip(group, sizes, row_major(sizes))
    )


@steps("bufferization.to_tensor", "bufferization.to_buffer")
def convert(op: OpReader) -> Step:
    source = op.view.one("source")
    is_tensor = op.mnemonic == "to_tensor"
    return op.gives(lambda frame: snapshot(frame, op.source_op, frame.view(source))._replace(is_tensor=is_tensor))


@steps("bufferization.materialize_in_destination", "memref.copy", "iree_codegen.store_to_buffer")
def copy(op: OpReader) -> Step:
    source, target = op.view.one("source"), op.view.one("target")

    def compute(frame: Frame) -> View:
        view, destination = frame.view(source), frame.view(target)
        if not destination.is_tensor and not is_same_memory(view, destination):
            assign(frame, op.source_op, destination, contents(frame, op.source_op, view))
        return view

    return op.gives(compute)


def is_same_memory(first: View, second: View) -> bool:
    """Returns whether a copy from one view to the other changes nothing. Bufferization leaves many of those."""
    if first.storage is not second.storage or len(first.sizes) != len(second.sizes):
        return False
    layouts = ((view.base + view.offset, *view.sizes, *view.strides) for view in (first, second))
    return all(np.all(ours == theirs) for ours, theirs in zip(*layouts))
