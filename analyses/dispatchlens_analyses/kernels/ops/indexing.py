"""What the ops on tensors and on memrefs share: slices, checked indices, padding and affine maps."""

from collections.abc import Sequence

from dispatchlens_analyses.kernels.builder import KernelBuilder
from dispatchlens_analyses.kernels.checks import expect_count
from dispatchlens_analyses.kernels.elements import checked_select
from dispatchlens_analyses.kernels.operands import OpReader
from dispatchlens_analyses.kernels.tensors import Tensor
from dispatchlens_analyses.symbolic.building import all_of, compare
from dispatchlens_analyses.symbolic.nodes import Index, Node, first_unknown, lift, maximum, minimum
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.values.affine import AffineMap


def apply_map(affine_map: AffineMap, operands: Sequence[Index]) -> list[Index]:
    """Returns the results of an affine map. Raises `MalformedError` if it divides by zero."""
    results: list[Index] = affine_map.apply(operands)
    if first_unknown(results):
        raise MalformedError("an affine map divides by zero")
    return results


def checked_element(builder: KernelBuilder, tensor: Tensor, indices: Sequence[Index]) -> Node:
    """Returns the element at indices that may be out of range, and that the running kernel keeps in range."""
    expect_count(indices, tensor.rank, "indices")
    return tensor.at([builder.context.checked(index, size) for index, size in zip(indices, tensor.shape)])


def padded_element(tensor: Tensor, indices: Sequence[Index], padding: Node) -> Node:
    """Returns the element at some indices, or the padding where they are out of range."""
    expect_count(indices, tensor.rank, "indices")
    in_range = []
    for index, size in zip(indices, tensor.shape):
        in_range.append(compare("sge", index, 0))
        in_range.append(compare("slt", index, size))
    is_inside = all_of(in_range)
    # A select computes both of its sides, so the load must be safe even where it is not chosen.
    clamped = [maximum(minimum(index, size - 1), 0) for index, size in zip(indices, tensor.shape)]
    return checked_select(is_inside, tensor.at(clamped), padding)


def sliced(builder: KernelBuilder, op: OpReader, tensor: Tensor, stated_shape: Sequence[int | None]) -> Tensor:
    """Returns the slice that an op's offsets, sizes and strides name. Without them, it is the whole tensor.

    `stated_shape` is the shape in the slice's type, which may leave out dimensions of size 1.
    """
    if not op.has("static_size"):
        return tensor
    offsets = op.indices("static_offset", tensor.rank)
    sizes = op.indices("static_size", tensor.rank)
    strides = op.indices("static_stride", tensor.rank)
    for axis, extent in enumerate(tensor.shape):
        reach = (sizes[axis] - 1) * strides[axis] + 1
        offsets[axis] = _offset_in_range(builder, offsets[axis], reach, extent)
    return slice_of(tensor, offsets, sizes, strides, stated_shape)


def _offset_in_range(builder: KernelBuilder, offset: Index, reach: Index, extent: Index) -> Index:
    """Returns the offset of a slice. One that depends on the data is clamped, and any other is checked at launch."""
    if lift(offset).is_data:
        return builder.context.checked(offset, extent - reach + 1)
    builder.context.require(0, offset)
    builder.context.require(offset + reach, extent)
    return offset


def slice_of(
    tensor: Tensor,
    offsets: Sequence[Index],
    sizes: Sequence[Index],
    strides: Sequence[Index],
    stated_shape: Sequence[int | None],
) -> Tensor:
    """Returns a strided slice of a tensor, without the dimensions of size 1 that `stated_shape` leaves out."""
    kept_axes = _kept_axes(sizes, stated_shape)

    def source_indices(indices: Sequence[Index]) -> list[Index]:
        steps = dict(zip(kept_axes, indices))
        return [offset + steps.get(axis, 0) * strides[axis] for axis, offset in enumerate(offsets)]

    return tensor.viewed([sizes[axis] for axis in kept_axes], source_indices)


def _kept_axes(sizes: Sequence[Index], stated_shape: Sequence[int | None]) -> list[int]:
    """Returns the dimensions of a slice that its rank-reduced type keeps."""
    kept_axes: list[int] = []
    for axis, size in enumerate(sizes):
        unmatched = stated_shape[len(kept_axes) :]
        has_axes_to_spare = len(sizes) - axis > len(unmatched)
        matches_stated_one = bool(unmatched) and unmatched[0] == 1
        is_dropped = size == 1 and has_axes_to_spare and not matches_stated_one
        if not is_dropped:
            kept_axes.append(axis)
    if len(kept_axes) != len(stated_shape):
        raise MalformedError("the sizes of a slice do not fit its type")
    return kept_axes
