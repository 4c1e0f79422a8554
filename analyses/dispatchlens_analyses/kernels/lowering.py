"""Lowers the function of an export to the kernel IR."""

from collections.abc import Sequence

import dispatchlens_analyses.kernels.ops  # noqa: F401 (registers the lowerings)
from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.kernels.builder import KernelBuilder, Probes
from dispatchlens_analyses.kernels.elements import element_type
from dispatchlens_analyses.kernels.ir import Kernel, Loop
from dispatchlens_analyses.kernels.layouts import bound_memory
from dispatchlens_analyses.kernels.operands import complete_shape
from dispatchlens_analyses.kernels.scope import StaleValueError
from dispatchlens_analyses.kernels.tensors import Binding, Value
from dispatchlens_analyses.symbolic.building import summed
from dispatchlens_analyses.symbolic.nodes import product
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.types import is_scalar, shaped_type


def lower_kernel(function: Op, workgroup_size: Sequence[int] = (), probes: Probes | None = None) -> Kernel:
    """Returns the IR of a kernel. Raises `ProgramError` at the op that is malformed, ill-typed or not supported.

    Values are read from memory as late as possible. If a store gets to one first, the lowering starts again, and
    copies that value where it is defined.
    """
    copied: set[Op] = set()
    while True:
        builder = KernelBuilder(function, workgroup_size, probes or Probes(), copied)
        try:
            return _lower_function(builder, function)
        except StaleValueError as stale:
            if stale.definition in copied:
                raise ProgramError("this value is overwritten before it is used", stale.definition) from None
            copied.add(stale.definition)
        except MalformedError as error:
            op = builder.context.op
            raise ProgramError(f"{op.name} is not understood: {error}", op) from error
        except RecursionError:
            raise ProgramError("the kernel nests too deeply", function) from None


def _lower_function(builder: KernelBuilder, function: Op) -> Kernel:
    if not function.regions:
        raise MalformedError("it has no body")
    builder.inline(function, _arguments(builder, function))
    builder.statements.flush()
    if builder.kernel.uses_grid:
        _repeat_for_each_workgroup(builder)
    return builder.kernel


def _repeat_for_each_workgroup(builder: KernelBuilder) -> None:
    """Puts the statements of one workgroup in a parallel loop over the grid, and sums their work over it."""
    kernel = builder.kernel
    workgroup_count = product(builder.grid)
    kernel.statements = [Loop(builder.workgroup, workgroup_count, kernel.statements, is_parallel=True, is_stated=True)]
    kernel.work = {op: summed(flops, builder.workgroup, workgroup_count) for op, flops in kernel.work.items()}


def _arguments(builder: KernelBuilder, function: Op) -> list[Value]:
    """Returns the values of the function's arguments. Push constants and bindings are each numbered in order."""
    arguments: list[Value] = []
    constant_count = 0
    binding_count = 0
    for name, stated_type in function.regions[0].blocks[0].arguments:
        if stated_type is not None and is_scalar(stated_type):
            arguments.append(builder.push_constant(constant_count, element_type(stated_type)))
            constant_count += 1
        elif stated_type is not None and _is_binding_type(stated_type):
            arguments.append(_binding_argument(builder, binding_count, stated_type))
            binding_count += 1
        else:
            message = f"the kernel's argument {name} has the type {stated_type}, which is not supported"
            raise ProgramError(message, function)
    return arguments


def _is_binding_type(stated_type: str) -> bool:
    shaped = shaped_type(stated_type)
    if shaped is None:
        return stated_type == "!stream.binding"
    return shaped.kind == "dispatch"


def _binding_argument(builder: KernelBuilder, ordinal: int, stated_type: str) -> Value:
    """Returns the memory of a dispatch tensor of static shape. Any other binding waits for its shape."""
    binding = Binding(ordinal, 0, stated_type)
    shaped = shaped_type(stated_type)
    if shaped is None or shaped.dynamic_count:
        return binding
    return bound_memory(builder.context, binding, shaped, complete_shape(shaped, []))
