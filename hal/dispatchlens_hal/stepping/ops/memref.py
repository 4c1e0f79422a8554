"""The ops of memref that tensors have no counterpart of."""

import re
from collections.abc import Sequence

import numpy as np

from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.values.attributes import as_int, as_list, without_type
from dispatchlens_grammar.values.patterns import symbol_path
from dispatchlens_grammar.values.types import Shaped, storage_bits
from dispatchlens_hal.stepping.accesses import gather, scatter
from dispatchlens_hal.stepping.frames import Frame
from dispatchlens_hal.stepping.memory import (
    Space,
    Storage,
    Value,
    View,
    element_count,
    row_major,
    tensor_of,
    whole_view,
)
from dispatchlens_hal.stepping.ops.arith import constant_data
from dispatchlens_hal.stepping.ops.tensor import full_shape, is_workgroup_memory
from dispatchlens_hal.stepping.reading import OpReader, Step, nothing, steps
from dispatchlens_hal.stepping.scalars import apply
from dispatchlens_hal.stepping.values import (
    Data,
    Index,
    Shape,
    greatest,
    index_data,
    settled,
    static_shape,
    type_of,
    widened,
)

_STRIDED_LAYOUT = re.compile(r"strided<(?P<strides>\[.*?\])(?:,\s*offset:\s*(?P<offset>\?|-?\d+))?")
_WIDEST_ELEMENT_BYTES = 16
_ATOMIC_KINDS = {"maxs": "maxsi", "mins": "minsi", "maxu": "maxui", "minu": "minui"}


def cell_of(shaped: Shaped) -> tuple[str, Shape]:
    """Returns the element type of a memref and no shape, or for a memref of vectors those of a vector."""
    cell = type_of(shaped.element) if shaped.element.startswith("vector") else None
    return (cell.element, static_shape(cell)) if cell else (shaped.element, ())


def stated_layout(shaped: Shaped, sizes: Sequence[Index]) -> tuple[int | None, tuple[Index, ...]]:
    """Returns the offset in a memref's type, which is None if dynamic, and its strides. Dynamic ones are row-major."""
    strides = row_major(sizes)
    layout = _STRIDED_LAYOUT.search("".join(shaped.attributes))
    if layout is None:
        if any(attribute.startswith("affine_map") for attribute in shaped.attributes):
            raise MalformedError("a layout that is an affine map is not supported")
        return 0, strides
    texts = as_list(layout["strides"])
    cell_size = element_count(sizes[len(texts) :])
    stated = [default if text == "?" else as_int(text) * cell_size for text, default in zip(texts, strides)]
    offset = None if layout["offset"] == "?" else as_int(layout["offset"] or "0") * cell_size
    return offset, (*stated, *strides[len(texts) :])


def extent_of(sizes: Sequence[Index], strides: Sequence[Index]) -> Index:
    """Returns how many elements lie from the first of a view to just after its last."""
    last: Index = sum((size - 1) * stride for size, stride in zip(sizes, strides))
    for size in sizes:
        last = np.where(size > 0, last, -1)
    return settled(np.atleast_1d(last + 1))


@steps("memref.alloc", "memref.alloca")
def allocate(op: OpReader) -> Step:
    shaped = op.type()
    element, cell = cell_of(shaped)
    dynamic_sizes = op.indices("result_dim")
    space = Space.WORKGROUP if is_workgroup_memory(" ".join(("", *shaped.attributes))) else Space.PRIVATE
    memory = "shared memory" if space is Space.WORKGROUP else f"a {op.name}"

    def compute(frame: Frame) -> View:
        sizes = [*full_shape(shaped, dynamic_sizes(frame)), *cell]
        element_count(sizes)  # Refuses a negative size.
        offset, strides = stated_layout(shaped, sizes)
        capacity = (offset or 0) + extent_of(sizes, strides)
        row_size = greatest(capacity)
        if element == "i8":  # It may be viewed as any other type.
            row_size += -row_size % _WIDEST_ELEMENT_BYTES
        rows = frame.rows_in(space)
        origin = frame.run.origin(op.source_op, f"an element of {memory} that nothing wrote")
        storage = Storage.unwritten(element, space, int(rows.max()) + 1, row_size, origin)
        view = whole_view(storage, settled(rows), sizes, is_tensor=False)
        return view._replace(capacity=capacity).laid_out(offset or 0, sizes, strides)

    return op.gives(compute)


@steps("memref.dealloc")
def deallocate(op: OpReader) -> Step:
    return nothing


@steps("memref.reinterpret_cast")
def reinterpret(op: OpReader) -> Step:
    source = op.view.one("source")
    offsets, sizes, strides = (op.indices(f"static_{field}") for field in ("offset", "size", "stride"))
    _, cell = cell_of(op.type())
    cell_size = element_count(cell)

    def compute(frame: Frame) -> View:
        (offset,) = offsets(frame)
        own_strides = [stride * cell_size for stride in strides(frame)]
        return frame.view(source).laid_out(offset * cell_size, [*sizes(frame), *cell], [*own_strides, *row_major(cell)])

    return op.gives(compute)


@steps("memref.extract_strided_metadata", "iree_codegen.extract_strided_metadata")
def metadata(op: OpReader) -> Step:
    source = op.view.one("source")
    shaped = op.type("source")
    rank = len(shaped.shape)
    _, cell = cell_of(shaped)
    cell_size = element_count(cell)

    def compute(frame: Frame) -> list[Value]:
        view = frame.view(source)
        numbers = [view.offset // cell_size, *view.sizes[:rank], *(each // cell_size for each in view.strides[:rank])]
        return [view.laid_out(0, cell, row_major(cell)), *map(index_data, numbers)]

    return op.gives_all(compute)


@steps("memref.view")
def view_bytes(op: OpReader) -> Step:
    source = op.view.one("source")
    shaped = op.type()
    element, cell = cell_of(shaped)
    byte_shift, dynamic_sizes = op.indices("source_offset"), op.indices("result_dim")
    width, spare_bits = divmod(storage_bits(element), 8)
    if spare_bits:
        raise MalformedError(f"a view of {element} is not supported")

    def compute(frame: Frame) -> View:
        view = frame.view(source)
        if view.element != "i8" or view.storage.space is Space.BINDING:
            raise MalformedError("its source should be an allocation of bytes")
        start = view.offset + byte_shift(frame)[0]
        sizes = [*full_shape(shaped, dynamic_sizes(frame)), *cell]
        whole = View(
            view.storage.retyped(element), (view.base + start) // width, (view.capacity - start) // width, 0, (), ()
        )
        return whole.laid_out(0, sizes, row_major(sizes))

    return op.gives(compute)


@steps("memref.transpose")
def transpose(op: OpReader) -> Step:
    source = op.view.one("source")
    order = [as_int(name.removeprefix("d")) for name in op.view.all("permutation")]

    def compute(frame: Frame) -> View:
        view = frame.view(source)
        if len(order) != len(view.sizes):
            raise MalformedError("its permutation does not fit its source")
        return view.laid_out(view.offset, [view.sizes[axis] for axis in order], [view.strides[axis] for axis in order])

    return op.gives(compute)


@steps("memref.get_global")
def get_global(op: OpReader) -> Step:
    name = symbol_path(op.view.require("name"))[-1]
    shaped = op.type()

    def compute(frame: Frame) -> View:
        definition = frame.run.find_symbol(name)
        text = definition.view.attribute("initial_value") if definition else None
        if definition is None or not text or not text.startswith("dense"):
            raise MalformedError(f"@{name} is not a constant whose value is here")
        if text.endswith(">") and ": tensor<" not in text:  # The custom form leaves out the type.
            text += f" : tensor<{shaped}>"
        return tensor_of(constant_data(definition, text, shaped))._replace(is_tensor=False)

    return op.gives(compute)


@steps("memref.atomic_rmw")
def atomic_update(op: OpReader) -> Step:
    scalar, target = op.view.one("scalar"), op.view.one("target")
    indices = op.indices("index")
    kind = without_type(op.case("kind") or "")
    combiner = _ATOMIC_KINDS.get(kind, kind)

    def compute(frame: Frame) -> Data:
        """Runs in rounds, each of which has one instance for each element that some are waiting for."""
        view, operand = frame.view(target), frame.data(scalar)
        positions = widened(np.atleast_1d(view.base + view.offset_of(indices(frame))), frame.count)
        earlier = np.empty(frame.count, operand.values.dtype)
        waiting = np.arange(frame.count)
        while waiting.size:
            chosen = np.sort(waiting[np.unique(positions[waiting], return_index=True)[1]])
            part = frame.part(chosen)
            old = gather(part, op.source_op, part.view(target), indices(part), is_atomic=True)
            earlier[chosen] = old.values
            # IREE clears and sets bits in this way to write an element of less than a byte.
            before = Data(old.values, old.element) if combiner in ("andi", "ori") else old
            new = part.data(scalar) if kind == "assign" else apply(combiner, before, part.data(scalar))
            scatter(part, op.source_op, part.view(target), indices(part), new, is_atomic=True)
            waiting = np.setdiff1d(waiting, chosen, assume_unique=True)
        return Data(earlier, operand.element)

    return op.gives(compute)
