"""How a kernel reaches its bindings, push constants and workgroup: dispatch tensors, memrefs and hal.interface."""

import re
from collections.abc import Sequence
from typing import Any

from dispatchlens_analyses.kernels.builder import KernelBuilder, lowers
from dispatchlens_analyses.kernels.ir import Effect, delinearize
from dispatchlens_analyses.kernels.ops.scalar import cast, element_type
from dispatchlens_analyses.kernels.ops.tensor import checked_indices, sliced
from dispatchlens_analyses.kernels.tensors import Binding, Memory, Tensor, buffer_for, parts_of, places_in
from dispatchlens_analyses.model.encodings import tiling_of
from dispatchlens_analyses.symbolic.nodes import Index, lift, plain
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.attributes import as_int, as_list
from dispatchlens_grammar.values.patterns import unquote
from dispatchlens_grammar.values.types import PACKED_BIT, Shaped, require_shaped

_STRIDES = re.compile(r"strided<(\[.*?\])")


def bound_memory(builder: KernelBuilder, binding: Binding, shaped: Shaped, shape: Sequence[Index]) -> Memory:
    tiling = tiling_of(shaped)
    buffer = buffer_for(shaped.element, tiling.packed_shape(shape) if tiling else shape)
    buffer.element = PACKED_BIT if shaped.element == PACKED_BIT else buffer.element
    buffer.binding, buffer.offset, buffer.op = binding.ordinal, binding.offset, builder.op
    if (layout := _STRIDES.search("".join(shaped.attributes))) and len(buffer.shape) == len(shape):
        strides = tuple(
            dense if text == "?" else as_int(text) for text, dense in zip(as_list(layout[1]), buffer.strides)
        )
        buffer.stated_strides = None if strides == buffer.strides else strides
    same = (buffer.storage, buffer.element, buffer.shape, buffer.strides)
    known = next(
        (span for span in builder.kernel.spans if (span.storage, span.element, span.shape, span.strides) == same), None
    )
    if known is None:
        builder.kernel.spans.append(buffer)
    places = places_in(known or buffer, shaped.element)
    return Memory(places.viewed(shape, tiling.packed_indices) if tiling else places)


def _memory(builder: KernelBuilder, field: str) -> Memory:
    """A dynamic dispatch tensor may get its sizes only where it is used."""
    value = builder.field(field)
    if isinstance(value, Binding):
        shaped = require_shaped(value.type)
        return bound_memory(builder, value, shaped, builder.shape_of(shaped, f"{field}_dim"))
    if not isinstance(value, Memory):
        raise ValueError(f"its {field} is not a binding or memref")
    return value


def contents(builder: KernelBuilder, value: Any) -> Any:
    """What a memref holds now. Any other value is its own contents."""
    if not isinstance(value, Memory):
        return value
    builder.before_reading(value)
    load = value.places.value
    return Tensor(value.places.shape, value.places.variables, cast(load, "i1") if load.type == PACKED_BIT else load)


@lowers("stream.binding.subspan", "hal.interface.binding.subspan", "flow.dispatch.tie_shape")
def subspan(builder: KernelBuilder, op: Op) -> Any:
    source = builder.field("source") if op.view.all("source") else Binding(op.view.integer("binding"))
    if isinstance(source, Memory):
        return source
    binding = Binding(source.ordinal, source.offset + sum(builder.indices("source_offset")), op.view.result_types[0])
    shaped = builder.result_type()
    if shaped.dynamic_count and not op.view.all("result_dim"):
        return binding
    return bound_memory(builder, binding, shaped, builder.shape_of(shaped, "result_dim"))


@lowers("hal.interface.constant.load")
def push_constant(builder: KernelBuilder, op: Op) -> Any:
    return builder.parameter(op.view.integer("ordinal"), element_type(op.view.result_types[0]))


@lowers(
    *(
        f"{prefix}.workgroup.{what}"
        for prefix in ("flow.dispatch", "stream.dispatch", "hal.interface")
        for what in ("id", "count", "size")
    )
)
def workgroup(builder: KernelBuilder, op: Op) -> Any:
    axis, what = op.view.integer("dimension"), op.name.rpartition(".")[2]
    if what == "size":
        return builder.workgroup_size[axis] if axis < len(builder.workgroup_size) else 1
    builder.kernel.uses_grid = True
    return builder.grid[axis] if what == "count" else workgroup_id(builder)[axis]


def workgroup_id(builder: KernelBuilder) -> list[Index]:
    return delinearize(builder.workgroup, builder.grid[::-1])[::-1]


@lowers("iree_tensor_ext.dispatch.tensor.load", "iree_codegen.load_from_buffer")
def load_tensor(builder: KernelBuilder, op: Op) -> Any:
    return sliced(builder, contents(builder, _memory(builder, "source")), builder.result_type().shape)


@lowers("iree_tensor_ext.dispatch.tensor.store", "iree_codegen.store_to_buffer", "memref.copy")
def store_tensor(builder: KernelBuilder, op: Op) -> None:
    tensor = contents(builder, builder.field("source"))
    stated = [size if isinstance(size, int) else None for size in tensor.shape]
    builder.store(sliced(builder, _memory(builder, "target").places, stated), tensor)


@lowers("memref.subview")
def subview(builder: KernelBuilder, op: Op) -> Any:
    return Memory(sliced(builder, _memory(builder, "source").places, builder.result_type().shape))


@lowers("memref.alloc", "memref.alloca")
def allocate(builder: KernelBuilder, op: Op) -> Any:
    shaped = builder.result_type()
    return Memory(builder.temporary(shaped.element, builder.shape_of(shaped, "result_dim")))


@lowers("memref.dealloc", "gpu.barrier")
def nothing(builder: KernelBuilder, op: Op) -> None:
    return None


@lowers("memref.load")
def load_scalar(builder: KernelBuilder, op: Op) -> Any:
    tensor = contents(builder, _memory(builder, "source"))
    return tensor.at(checked_indices(builder, tensor))


@lowers("memref.store")
def store_scalar(builder: KernelBuilder, op: Op) -> None:
    places = _memory(builder, "target").places
    builder.store(Tensor((), (), places.at(checked_indices(builder, places))), Tensor((), (), builder.field("scalar")))


@lowers("hal.instrument.workgroup")
def record_workgroup(builder: KernelBuilder, op: Op) -> Any:
    ring = _memory(builder, "ring").places.value.detail
    builder.kernel.ring = ring
    builder.kernel.site_id = cast(builder.field("site"), "index", is_signed=False)
    return 0


@lowers("hal.instrument.value")
def record_value(builder: KernelBuilder, op: Op) -> Any:
    value = builder.field("operand")
    return builder.with_effect(value, Effect("value", [value], op.view.integer("ordinal")))


@lowers("hal.instrument.print")
def record_text(builder: KernelBuilder, op: Op) -> None:
    builder.emit(Effect("print", parts_of(builder.fields("operand")), unquote(op.view.require("format"))))


@lowers("hal.instrument.memory.load", "hal.instrument.memory.store")
def record_access(builder: KernelBuilder, op: Op) -> Any:
    place = _memory(builder, "target").places.at([plain(index) for index in builder.fields("place")])
    return builder.with_effect(lift(builder.field("operand")), Effect(op.name.rpartition(".")[2], [place]))
