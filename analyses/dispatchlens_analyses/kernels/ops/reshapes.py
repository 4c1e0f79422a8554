"""The ops that give the same data another shape, layout or element type."""

from collections.abc import Sequence

from dispatchlens_analyses.kernels.builder import KernelBuilder, lowers
from dispatchlens_analyses.kernels.checks import expect_count
from dispatchlens_analyses.kernels.elements import bits_of, cast, from_bits
from dispatchlens_analyses.kernels.encodings import Tiling
from dispatchlens_analyses.kernels.ir import linearize
from dispatchlens_analyses.kernels.operands import OpReader, as_tensor
from dispatchlens_analyses.kernels.ops.indexing import padded_element
from dispatchlens_analyses.kernels.tensors import Memory, Tensor, tensor_of
from dispatchlens_analyses.symbolic.building import build
from dispatchlens_analyses.symbolic.nodes import INDEX, Index, Node, constant, lift, plain, product
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.values.attributes import as_int, as_list
from dispatchlens_grammar.values.types import bit_width


@lowers("tensor.expand_shape", "tensor.collapse_shape", "memref.expand_shape", "memref.collapse_shape")
def reassociate(builder: KernelBuilder, op: OpReader) -> Tensor | Memory:
    source = op.value("source")
    reshape = _collapsed if op.mnemonic == "collapse_shape" else _expanded
    if isinstance(source, Memory):
        return Memory(reshape(op, source.places))
    return reshape(op, as_tensor(source, "source"))


def _reassociation(op: OpReader, expanded_rank: int) -> list[list[int]]:
    """Returns the dimensions of the expanded shape that make up each dimension of the collapsed one."""
    groups = [[as_int(item) for item in as_list(group)] for group in as_list(op.view.require("reassociation"))]
    axes = [axis for group in groups for axis in group]
    # A collapsed shape of rank 0 has no groups at all.
    if groups and (axes != list(range(expanded_rank)) or not all(groups)):
        raise MalformedError(f"{groups} does not group {expanded_rank} dimensions in order")
    return groups


def _collapsed(op: OpReader, source: Tensor) -> Tensor:
    groups = _reassociation(op, source.rank)
    return source.reshaped([product(source.shape[axis] for axis in group) for group in groups])


def _expanded(op: OpReader, source: Tensor) -> Tensor:
    stated_shape = op.shaped_result().shape
    groups = _reassociation(op, len(stated_shape))
    expect_count(groups, source.rank, "groups of dimensions")
    if op.has("static_output_shape"):
        shape = op.indices("static_output_shape", len(stated_shape))
    else:
        shape = _inferred_expansion(source.shape, groups, stated_shape)
    if not groups:
        return source.reshaped(shape)

    def position_in(group: Sequence[int], indices: Sequence[Index]) -> Index:
        return linearize([indices[axis] for axis in group], [shape[axis] for axis in group])

    return source.viewed(shape, lambda indices: [position_in(group, indices) for group in groups])


def _inferred_expansion(
    source_shape: Sequence[Index], groups: Sequence[Sequence[int]], stated_shape: Sequence[int | None]
) -> list[Index]:
    """Returns the shape that older IR leaves unstated. A dynamic size is what the others in its group leave over."""
    shape: list[Index] = [1] * len(stated_shape)
    for source_size, group in zip(source_shape, groups):
        static_part = product(stated_shape[axis] or 1 for axis in group)
        for axis in group:
            shape[axis] = stated_shape[axis] or source_size // static_part
    return shape


@lowers("tensor.reshape")
def reshape(builder: KernelBuilder, op: OpReader) -> Tensor:
    sizes = op.tensor("shape")
    stated = op.shaped_result().shape
    shape = [plain(cast(sizes.at([axis]), INDEX)) if size is None else size for axis, size in enumerate(stated)]
    return op.tensor("source").reshaped(shape)


@lowers("tensor.bitcast", "iree_tensor_ext.bitcast")
def bitcast(builder: KernelBuilder, op: OpReader) -> Tensor:
    """Reads a tensor's bits as other elements. Narrow elements lie in wide ones with the first one lowest."""
    source = op.tensor("source")
    shape = source.shape if op.name == "tensor.bitcast" else op.result_shape()
    element = op.result_element()
    source_width = bit_width(source.element)
    width = bit_width(element)
    if source_width % width and width % source_width:
        raise MalformedError(f"a bitcast from {source.element} to {element} is not supported")
    flat = source.reshaped([product(source.shape)])
    bits_at = _split_bits if width <= source_width else _joined_bits
    return tensor_of(shape, lambda indices: from_bits(bits_at(flat, linearize(indices, shape), width), element))


def _split_bits(flat: Tensor, position: Index, width: int) -> Node:
    """Returns the bits of a narrow element, which are part of one element of the source."""
    pieces_per_word = bit_width(flat.element) // width
    word = bits_of(flat.at([position // pieces_per_word]))
    shift = cast(lift(position % pieces_per_word * width), word.type)
    return cast(build("shrui", word.type, word, shift), f"i{width}")


def _joined_bits(flat: Tensor, position: Index, width: int) -> Node:
    """Returns the bits of a wide element, which are those of several elements of the source."""
    word_type = f"i{width}"
    piece_width = bit_width(flat.element)
    pieces_per_word = width // piece_width

    def shifted_piece(number: int) -> Node:
        piece = bits_of(flat.at([position * pieces_per_word + number]))
        widened = cast(piece, word_type, is_signed=False)
        return build("shli", word_type, widened, constant(number * piece_width, word_type))

    word = shifted_piece(0)
    for number in range(1, pieces_per_word):
        word = build("ori", word_type, word, shifted_piece(number))
    return word


def _tiling(op: OpReader, plain_tensor: Tensor, packed_tensor: Tensor) -> Tiling:
    tiles = op.indices("static_inner_tile")
    tiling = Tiling(op.view.integers("inner_dims_pos"), tiles, op.view.integers("outer_dims_perm"))
    tiling.check(plain_tensor.rank)
    expect_count(packed_tensor.shape, plain_tensor.rank + len(tiles), "packed dimensions")
    return tiling


@lowers("linalg.pack")
def pack(builder: KernelBuilder, op: OpReader) -> Tensor:
    source = op.tensor("source")
    target = op.tensor("target")
    tiling = _tiling(op, source, target)
    if not op.has("padding"):
        return source.viewed(target.shape, tiling.plain_indices)
    padding = op.scalar("padding")
    return tensor_of(target.shape, lambda indices: padded_element(source, tiling.plain_indices(indices), padding))


@lowers("linalg.unpack")
def unpack(builder: KernelBuilder, op: OpReader) -> Tensor:
    source = op.tensor("source")
    target = op.tensor("target")
    return source.viewed(target.shape, _tiling(op, target, source).packed_indices)
