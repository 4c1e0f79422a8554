"""The tensor dialect's ops that make, read and update tensors, and the ops that only rename a value."""

import math
from collections.abc import Sequence

from dispatchlens_analyses.kernels.builder import KernelBuilder, lowers
from dispatchlens_analyses.kernels.checks import expect_count, expect_dimension, expect_some, expect_types
from dispatchlens_analyses.kernels.ir import linearize
from dispatchlens_analyses.kernels.operands import OpReader, complete_shape
from dispatchlens_analyses.kernels.ops.indexing import checked_element, padded_element, slice_of, sliced
from dispatchlens_analyses.kernels.tensors import Tensor, Value, shape_of, tensor_of
from dispatchlens_analyses.symbolic.building import compare, select
from dispatchlens_analyses.symbolic.nodes import Index, Node, lift, product, total
from dispatchlens_grammar.errors import MalformedError


@lowers("tensor.empty", "bufferization.alloc_tensor")
def empty(builder: KernelBuilder, op: OpReader) -> Tensor:
    shape = op.indices("static_size") or op.result_shape()
    tensor = tensor_of(shape, lambda _: builder.undefined(op.result_element()))
    tensor.is_undefined = True
    return tensor


@lowers(
    "tensor.cast",
    "memref.cast",
    "memref.memory_space_cast",
    "memref.assume_alignment",
    "amdgpu.fat_raw_buffer_cast",
    "iree_encoding.set_encoding",
    "iree_encoding.unset_encoding",
    "iree_tensor_ext.dispatch.workload.ordinal",
)
def same_value(builder: KernelBuilder, op: OpReader) -> Value:
    return op.value("source")


@lowers("tensor.dim", "memref.dim")
def dimension_size(builder: KernelBuilder, op: OpReader) -> Node:
    shape = shape_of(op.value("source"))
    (axis,) = op.indices("index", 1)
    if not isinstance(axis, int):
        raise MalformedError("its dimension must be a constant")
    expect_dimension(axis, len(shape))
    return lift(shape[axis])


@lowers("tensor.extract")
def extract(builder: KernelBuilder, op: OpReader) -> Node:
    return checked_element(builder, op.tensor("source"), op.indices("index"))


@lowers("tensor.insert")
def insert(builder: KernelBuilder, op: OpReader) -> Tensor:
    scalar = op.scalar("scalar")
    places = builder.destination(op.tensor("target"))
    place = checked_element(builder, places, op.indices("index"))
    builder.statements.store_now([(place, scalar)])
    return places


@lowers("tensor.from_elements")
def from_elements(builder: KernelBuilder, op: OpReader) -> Tensor:
    elements = op.scalars("element")
    shape = complete_shape(op.shaped_result(), [])
    expect_some(elements, "elements")
    expect_count(elements, math.prod(size for size in shape if isinstance(size, int)), "elements")
    expect_types(elements, [op.result_element()] * len(elements), "its elements")

    def element(indices: Sequence[Index]) -> Node:
        wanted = linearize(indices, shape)
        chosen = elements[0]
        for position in range(1, len(elements)):
            chosen = select(compare("eq", wanted, position), elements[position], chosen)
        return chosen

    return tensor_of(shape, element)


@lowers("tensor.splat")
def splat(builder: KernelBuilder, op: OpReader) -> Tensor:
    return tensor_of(op.result_shape(), lambda _: op.scalar("scalar"))


def _yielded_at(builder: KernelBuilder, op: OpReader, indices: Sequence[Index], repeats: Index) -> Node:
    """Returns the element that an op's region gives for some indices."""
    arguments = [lift(index) for index in indices]
    (element,) = builder.lower_scalar_body(op.block(), arguments, [op.result_element()], repeats)
    return element


@lowers("tensor.generate")
def generate(builder: KernelBuilder, op: OpReader) -> Tensor:
    shape = op.result_shape()
    return tensor_of(shape, lambda indices: _yielded_at(builder, op, indices, repeats=product(shape)))


@lowers("tensor.pad")
def pad(builder: KernelBuilder, op: OpReader) -> Tensor:
    source = op.tensor("source")
    low = op.indices("static_low", source.rank)
    high = op.indices("static_high", source.rank)

    def element(indices: Sequence[Index]) -> Node:
        padding = _yielded_at(builder, op, indices, repeats=0)
        source_indices = [index - before for index, before in zip(indices, low)]
        return padded_element(source, source_indices, padding)

    shape = [total(sizes) for sizes in zip(low, source.shape, high)]
    return tensor_of(shape, element)


@lowers("tensor.extract_slice")
def extract_slice(builder: KernelBuilder, op: OpReader) -> Tensor:
    return sliced(builder, op, op.tensor("source"), op.shaped_result().shape)


@lowers("tensor.insert_slice")
def insert_slice(builder: KernelBuilder, op: OpReader) -> Tensor:
    source = op.tensor("source")
    places = builder.destination(op.tensor("target"))
    builder.statements.store(sliced(builder, op, places, source.static_shape), source)
    builder.statements.flush()
    return places


@lowers("tensor.parallel_insert_slice")
def insert_shared_slice(builder: KernelBuilder, op: OpReader) -> None:
    """Stores in the target itself, which is one of the `shared_outs` of an `scf.forall`."""
    source = op.tensor("source")
    builder.statements.store(sliced(builder, op, op.tensor("target"), source.static_shape), source)


@lowers("tensor.concat")
def concatenate(builder: KernelBuilder, op: OpReader) -> Tensor:
    pieces = op.tensors("input")
    expect_some(pieces, "operands")
    rank = pieces[0].rank
    axis = op.dimension("dim", rank)
    for piece in pieces:
        expect_count(piece.shape, rank, "dimensions of an operand")
    shape = list(pieces[0].shape)
    shape[axis] = total(piece.shape[axis] for piece in pieces)
    places = builder.statements.temporary(pieces[0].element, shape)
    offsets: list[Index] = [0] * rank
    for piece in pieces:
        target = slice_of(places, offsets, piece.shape, strides=[1] * rank, stated_shape=[None] * rank)
        builder.statements.store(target, piece)
        offsets[axis] += piece.shape[axis]
    builder.statements.flush()
    return places
