"""How the part of a binding that a type describes lies in memory: row-major, strided or tiled."""

import re
from collections.abc import Iterator, Sequence

from dispatchlens_analyses.kernels.checks import expect_count
from dispatchlens_analyses.kernels.context import Context
from dispatchlens_analyses.kernels.elements import element_type
from dispatchlens_analyses.kernels.encodings import Tiling, tiling_of
from dispatchlens_analyses.kernels.ir import Buffer, Kernel
from dispatchlens_analyses.kernels.tensors import Binding, Memory, Tensor, buffer_for, places_in
from dispatchlens_analyses.symbolic.nodes import Index, ceil_div
from dispatchlens_grammar.values.attributes import as_int, as_list
from dispatchlens_grammar.values.types import PACKED_BIT, Shaped

_STRIDED_LAYOUT = re.compile(r"strided<(\[.*?\])")


def bound_memory(context: Context, binding: Binding, shaped: Shaped, shape: Sequence[Index]) -> Memory:
    """Returns the memory that a binding holds as this type, and adds it to the kernel's spans."""
    element = PACKED_BIT if shaped.element == PACKED_BIT else element_type(shaped.element)
    tiling = tiling_of(shaped)
    buffer = buffer_for(element, shape if tiling is None else tiling.packed_shape(shape))
    buffer.binding = binding.ordinal
    buffer.offset = binding.offset
    buffer.op = context.op
    # Tiles and the parts of complex numbers add dimensions, which stated strides do not describe.
    if len(buffer.shape) == len(shape):
        buffer.stated_strides = _stated_strides(shaped, buffer)
    places = places_in(_span_like(buffer, context.kernel), element)
    if tiling is None:
        return Memory(places)
    return Memory(places.viewed(shape, tiling.packed_indices), list(_padding(places, tiling, shape)))


def _padding(packed: Tensor, tiling: Tiling, shape: Sequence[Index]) -> Iterator[Tensor]:
    """Yields the places beyond the end of each dimension that is cut. No two of them overlap."""
    covered = list(shape)
    for axis, tile in zip(tiling.dimensions, tiling.tiles):
        whole = ceil_div(shape[axis], tile) * tile
        if tile != 1 and whole != shape[axis]:

            def beyond_end(indices: Sequence[Index], axis: int = axis) -> Sequence[Index]:
                return tiling.packed_indices([*indices[:axis], indices[axis] + shape[axis], *indices[axis + 1 :]])

            yield packed.viewed([*covered[:axis], whole - shape[axis], *covered[axis + 1 :]], beyond_end)
            covered[axis] = whole


def _stated_strides(shaped: Shaped, buffer: Buffer) -> tuple[Index, ...] | None:
    """Returns the strides in a memref's layout, or None if it is row-major. A dynamic stride counts as row-major."""
    layout = _STRIDED_LAYOUT.search("".join(shaped.attributes))
    if layout is None:
        return None
    texts = as_list(layout[1])
    row_major = buffer.strides
    expect_count(texts, len(row_major), "strides")
    strides = tuple(default if text == "?" else as_int(text) for text, default in zip(texts, row_major))
    return None if strides == row_major else strides


def _span_like(buffer: Buffer, kernel: Kernel) -> Buffer:
    """Returns the kernel's span with the memory and layout of a buffer. If there is none, the buffer becomes it."""
    for span in kernel.spans:
        has_same_type = span.element == buffer.element and span.shape == buffer.shape
        if has_same_type and span.storage == buffer.storage and span.strides == buffer.strides:
            return span
    kernel.spans.append(buffer)
    return buffer
