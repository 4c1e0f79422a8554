"""How a kernel reaches its bindings, push constants and workgroup: dispatch tensors, memrefs and hal.interface."""

from dispatchlens_analyses.kernels.builder import KernelBuilder, lowers
from dispatchlens_analyses.kernels.elements import constant_of
from dispatchlens_analyses.kernels.ir import GRID_SLOTS, delinearize
from dispatchlens_analyses.kernels.layouts import bound_memory
from dispatchlens_analyses.kernels.operands import OpReader, as_binding, as_memory, as_tensor, complete_shape
from dispatchlens_analyses.kernels.ops.indexing import checked_element, sliced
from dispatchlens_analyses.kernels.tensors import Binding, Memory, Tensor, boxed, tensor_of
from dispatchlens_analyses.symbolic.nodes import Node, lift
from dispatchlens_grammar.values.types import require_shaped

_WORKGROUP_PREFIXES = ("flow.dispatch", "stream.dispatch", "hal.interface")


def memory_operand(builder: KernelBuilder, op: OpReader, field: str) -> Memory:
    """Returns a memref or dispatch tensor operand. A dynamic one may get its sizes only here, where it is used."""
    value = op.value(field)
    if not isinstance(value, Binding):
        return as_memory(value, field)
    shaped = require_shaped(value.type)
    return bound_memory(builder.context, value, shaped, complete_shape(shaped, op.indices(f"{field}_dim")))


@lowers("stream.binding.subspan", "hal.interface.binding.subspan", "flow.dispatch.tie_shape")
def subspan(builder: KernelBuilder, op: OpReader) -> Memory | Binding:
    source = op.value("source") if op.has("source") else Binding(op.ordinal("binding"))
    if isinstance(source, Memory):
        return source
    whole = as_binding(source, "source")
    binding = Binding(whole.ordinal, whole.offset + sum(op.indices("source_offset")), op.result_type())
    shaped = op.shaped_result()
    if shaped.dynamic_count and not op.has("result_dim"):
        return binding
    return bound_memory(builder.context, binding, shaped, op.result_shape())


@lowers("hal.interface.constant.load")
def push_constant(builder: KernelBuilder, op: OpReader) -> Node:
    return builder.push_constant(op.ordinal("ordinal"), op.result_element())


@lowers(*(f"{prefix}.workgroup.id" for prefix in _WORKGROUP_PREFIXES))
def workgroup_id(builder: KernelBuilder, op: OpReader) -> Node:
    builder.kernel.uses_grid = True
    z, y, x = delinearize(builder.workgroup, builder.grid[::-1])
    return lift((x, y, z)[op.dimension("dimension", GRID_SLOTS)])


@lowers(*(f"{prefix}.workgroup.count" for prefix in _WORKGROUP_PREFIXES))
def workgroup_count(builder: KernelBuilder, op: OpReader) -> Node:
    builder.kernel.uses_grid = True
    return builder.grid[op.dimension("dimension", GRID_SLOTS)]


@lowers(*(f"{prefix}.workgroup.size" for prefix in _WORKGROUP_PREFIXES))
def workgroup_size(builder: KernelBuilder, op: OpReader) -> Node:
    axis = op.ordinal("dimension")
    return lift(builder.workgroup_size[axis] if axis < len(builder.workgroup_size) else 1)


@lowers("iree_tensor_ext.dispatch.tensor.load", "iree_codegen.load_from_buffer")
def load_tensor(builder: KernelBuilder, op: OpReader) -> Tensor:
    whole = builder.statements.read(memory_operand(builder, op, "source"))
    return sliced(builder, op, whole, op.shaped_result().shape)


@lowers("iree_tensor_ext.dispatch.tensor.store", "iree_codegen.store_to_buffer", "memref.copy")
def store_tensor(builder: KernelBuilder, op: OpReader) -> None:
    tensor = as_tensor(builder.statements.contents(op.value("source")), "source")
    target = memory_operand(builder, op, "target")
    places = sliced(builder, op, target.places, tensor.static_shape)
    builder.statements.store(places, tensor)
    # IREE's matmuls sum over whole tiles. In a kernel with a grid, all workgroups would race to clear them.
    for padding in () if builder.kernel.uses_grid else target.padding:
        builder.statements.store(padding, tensor_of(padding.shape, lambda _: constant_of(0, tensor.element)))


@lowers("memref.subview")
def subview(builder: KernelBuilder, op: OpReader) -> Memory:
    source = memory_operand(builder, op, "source")
    return Memory(sliced(builder, op, source.places, op.shaped_result().shape))


@lowers("memref.alloc", "memref.alloca")
def allocate(builder: KernelBuilder, op: OpReader) -> Memory:
    return Memory(builder.statements.temporary(op.result_element(), op.result_shape()))


@lowers("memref.dealloc", "gpu.barrier", "iree_codegen.smt.constraints")
def no_effect(builder: KernelBuilder, op: OpReader) -> None:
    """Builds nothing: temporaries last, one thread runs a whole workgroup, and constraints are for tuners."""


@lowers("memref.load")
def load_scalar(builder: KernelBuilder, op: OpReader) -> Node:
    tensor = builder.statements.read(memory_operand(builder, op, "source"))
    return checked_element(builder, tensor, op.indices("index"))


@lowers("memref.store")
def store_scalar(builder: KernelBuilder, op: OpReader) -> None:
    target = memory_operand(builder, op, "target")
    place = checked_element(builder, target.places, op.indices("index"))
    builder.statements.store(boxed(place), boxed(op.scalar("scalar")))
