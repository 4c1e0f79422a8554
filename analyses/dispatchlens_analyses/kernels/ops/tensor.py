"""The tensor dialect, packing, and the ops that only rename a value."""

import functools
from collections.abc import Sequence
from typing import Any

from dispatchlens_analyses.kernels.builder import KernelBuilder, lowers
from dispatchlens_analyses.kernels.ir import linearize
from dispatchlens_analyses.kernels.ops.scalar import cast
from dispatchlens_analyses.kernels.tensors import Memory, Tensor, slice_of, tensor_of, zero_of
from dispatchlens_analyses.model.encodings import Tiling
from dispatchlens_analyses.symbolic.building import all_of, build, compare, select
from dispatchlens_analyses.symbolic.nodes import Index, Node, constant, lift, maximum, minimum, plain, product, total
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.attributes import as_int, as_list
from dispatchlens_grammar.values.types import bit_width, signless


def sliced(builder: KernelBuilder, tensor: Tensor, stated: Sequence[int | None]) -> Tensor:
    """The slice that the current op names. An offset that only the running kernel knows is kept in range."""
    offsets, sizes, strides = (builder.indices(f"static_{name}") for name in ("offset", "size", "stride"))
    if not sizes:
        return tensor
    for place, (offset, size, stride, extent) in enumerate(zip(offsets, sizes, strides, tensor.shape, strict=True)):
        reach = (size - 1) * stride + 1
        if lift(offset).is_data:
            offsets[place] = builder.checked(offset, extent - reach + 1)
        else:
            builder.require(0, offset)
            builder.require(offset + reach, extent)
    return slice_of(tensor, offsets, sizes, strides, stated)


def checked_indices(builder: KernelBuilder, tensor: Tensor) -> list[Index]:
    return [builder.checked(index, size) for index, size in zip(builder.indices("index"), tensor.shape, strict=True)]


def padded(tensor: Tensor, indices: Sequence[Index], padding: Node) -> Node:
    inside = all_of(
        [
            compare(test, index, limit)
            for index, size in zip(indices, tensor.shape)
            for test, limit in (("sge", 0), ("slt", size))
        ]
    )
    return select(
        inside, tensor.at([maximum(minimum(at, size - 1), 0) for at, size in zip(indices, tensor.shape)]), padding
    )


@lowers("tensor.empty", "bufferization.alloc_tensor", "linalg.init_tensor")
def empty(builder: KernelBuilder, op: Op) -> Any:
    shaped = builder.result_type()
    tensor = tensor_of(
        builder.indices("static_size") or builder.shape_of(shaped, "result_dim"), lambda _: zero_of(shaped.element)
    )
    tensor.is_undefined = True
    return tensor


@lowers(
    *(
        "tensor.cast",
        "memref.cast",
        "memref.memory_space_cast",
        "memref.assume_alignment",
        "amdgpu.fat_raw_buffer_cast",
    ),
    *("iree_encoding.set_encoding", "iree_encoding.unset_encoding", "iree_tensor_ext.dispatch.workload.ordinal"),
)
def same_value(builder: KernelBuilder, op: Op) -> Any:
    return builder.field("source")


@lowers("tensor.extract")
def extract(builder: KernelBuilder, op: Op) -> Any:
    tensor = builder.field("source")
    return tensor.at(checked_indices(builder, tensor))


@lowers("tensor.insert")
def insert(builder: KernelBuilder, op: Op) -> Any:
    scalar, places = builder.field("scalar"), builder.destination(builder.field("target"))
    builder.store_now([(places.at(checked_indices(builder, places)), scalar)])
    return places


@lowers("tensor.dim", "memref.dim")
def dimension(builder: KernelBuilder, op: Op) -> Any:
    source = builder.field("source")
    return (source.places if isinstance(source, Memory) else source).shape[builder.field("index").detail]


@lowers("tensor.from_elements")
def from_elements(builder: KernelBuilder, op: Op) -> Any:
    elements, shape = builder.fields("element"), builder.shape_of(builder.result_type(), "")

    def element_at(indices: Sequence[Index]) -> Node:
        result: Node = elements[0]
        for place, element in enumerate(elements[1:], 1):
            result = select(compare("eq", linearize(indices, shape), place), element, result)
        return result

    return tensor_of(shape, element_at)


@lowers("tensor.splat")
def splat(builder: KernelBuilder, op: Op) -> Any:
    return tensor_of(builder.shape_of(builder.result_type(), "result_dim"), lambda _: builder.field("scalar"))


@lowers("tensor.generate")
def generate(builder: KernelBuilder, op: Op) -> Any:
    shape = builder.shape_of(builder.result_type(), "result_dim")
    return tensor_of(
        shape, lambda at: builder.run_pure(op.regions[0].blocks[0], list(map(lift, at)), product(shape))[0]
    )


@lowers("tensor.extract_slice")
def extract_slice(builder: KernelBuilder, op: Op) -> Any:
    return sliced(builder, builder.field("source"), builder.result_type().shape)


@lowers("tensor.insert_slice", "tensor.parallel_insert_slice")
def insert_slice(builder: KernelBuilder, op: Op) -> Any:
    source, target = builder.field("source"), builder.field("target")
    places = builder.destination(target) if op.results else target
    builder.store(sliced(builder, places, [size if isinstance(size, int) else None for size in source.shape]), source)
    if op.results:
        builder.flush()
    return places if op.results else None


@lowers("tensor.expand_shape", "tensor.collapse_shape", "memref.expand_shape", "memref.collapse_shape")
def reshape(builder: KernelBuilder, op: Op) -> Any:
    source, stated = builder.field("source"), builder.result_type().shape
    tensor = source.places if isinstance(source, Memory) else source
    groups = [[as_int(item) for item in as_list(group)] for group in as_list(op.view.require("reassociation"))]
    if "collapse" in op.name:
        shape = [product(tensor.shape[place] for place in group) for group in groups]
    elif not (shape := builder.indices("static_output_shape")):
        shape = [1] * len(stated)
        for whole, group in zip(tensor.shape, groups):
            rest = product(stated[place] or 1 for place in group)
            shape[group[0] : group[-1] + 1] = [stated[place] or whole // rest for place in group]
    if groups and "expand" in op.name:
        result = tensor.viewed(
            shape, lambda at: [linearize([at[n] for n in group], [shape[n] for n in group]) for group in groups]
        )
    else:
        result = tensor.reshaped(shape)
    return Memory(result) if isinstance(source, Memory) else result


@lowers("tensor.reshape")
def reshape_to(builder: KernelBuilder, op: Op) -> Any:
    sizes, stated = builder.field("shape"), builder.result_type().shape
    shape = [plain(cast(sizes.at([place]), "index")) if size is None else size for place, size in enumerate(stated)]
    return builder.field("source").reshaped(shape)


@lowers("tensor.bitcast", "iree_tensor_ext.bitcast")
def bitcast(builder: KernelBuilder, op: Op) -> Any:
    source, shaped = builder.field("source"), builder.result_type()
    shape = source.shape if op.name == "tensor.bitcast" else builder.shape_of(shaped, "result_dim")
    kind, flat = signless(shaped.element), source.reshaped([product(source.shape)])
    old, new = bit_width(source.element), bit_width(kind)
    wide = f"i{max(old, new)}"

    def word(position: Index) -> Node:
        return cast(build("bitcast", f"i{old}", flat.at([position])), wide, is_signed=False)

    def element_at(indices: Sequence[Index]) -> Node:
        position = linearize(indices, shape)
        if new <= old:
            bits = build("shrui", wide, word(position // (old // new)), cast(lift(position % (old // new) * new), wide))
        else:
            pieces = (
                build("shli", wide, word(position * (new // old) + n), constant(n * old, wide))
                for n in range(new // old)
            )
            bits = functools.reduce(functools.partial(build, "ori", wide), pieces)
        return build("bitcast", kind, cast(bits, f"i{new}"))

    return tensor_of(shape, element_at)


@lowers("tensor.pad")
def pad(builder: KernelBuilder, op: Op) -> Any:
    source, low, high = builder.field("source"), builder.indices("static_low"), builder.indices("static_high")

    def element_at(indices: Sequence[Index]) -> Node:
        (padding,) = builder.run_pure(op.regions[0].blocks[0], list(map(lift, indices)), 0)
        return padded(source, [index - before for index, before in zip(indices, low)], padding)

    return tensor_of([total(sizes) for sizes in zip(low, source.shape, high)], element_at)


@lowers("tensor.concat")
def concatenate(builder: KernelBuilder, op: Op) -> Any:
    pieces, axis = builder.fields("input"), op.view.integer("dim")
    shape = list(pieces[0].shape)
    shape[axis] = total(piece.shape[axis] for piece in pieces)
    places = builder.temporary(pieces[0].element, shape)
    offsets: list[Index] = [0] * len(shape)
    for piece in pieces:
        builder.store(slice_of(places, offsets, piece.shape, [1] * len(shape), [None] * len(shape)), piece)
        offsets[axis] += piece.shape[axis]
    builder.flush()
    return places


@lowers("linalg.pack", "linalg.unpack")
def pack(builder: KernelBuilder, op: Op) -> Any:
    source, shape = builder.field("source"), builder.field("target").shape
    tiling = Tiling(
        op.view.integers("inner_dims_pos"), builder.indices("static_inner_tile"), op.view.integers("outer_dims_perm")
    )
    if op.name == "linalg.unpack":
        return source.viewed(shape, tiling.packed_indices)
    if not op.view.all("padding"):
        return source.viewed(shape, tiling.plain_indices)
    return tensor_of(shape, lambda at: padded(source, tiling.plain_indices(at), builder.field("padding")))
