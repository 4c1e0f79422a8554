"""From the function of an export to the kernel IR."""

from collections.abc import Sequence
from typing import Any

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.kernels import ops
from dispatchlens_analyses.kernels.builder import KernelBuilder, Probes, StaleValueError
from dispatchlens_analyses.kernels.ir import Kernel, Loop
from dispatchlens_analyses.kernels.tensors import Binding
from dispatchlens_analyses.symbolic.building import summed
from dispatchlens_analyses.symbolic.nodes import product
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.patterns import MalformedError
from dispatchlens_grammar.values.types import is_scalar, shaped_type, signless


def lower_kernel(function: Op, workgroup_size: Sequence[int] = (), probes: Probes | None = None) -> Kernel:
    """Values are read from memory as late as possible. One that a store gets to first is copied, in another try."""
    copied: set[Op] = set()
    while True:
        builder = KernelBuilder(function, workgroup_size, probes or Probes(), copied)
        try:
            builder.run(function.regions[0].blocks[0], _arguments(builder, function))
            builder.flush()
        except StaleValueError as stale:
            if stale.definition in copied:
                raise ProgramError("this value is overwritten before it is used", stale.definition) from None
            copied.add(stale.definition)
        except MalformedError as error:
            raise ProgramError(f"{builder.op.name} is not understood: {error}", builder.op) from None
        except RecursionError:
            raise ProgramError("the kernel nests too deeply", function) from None
        else:
            kernel = builder.kernel
            if kernel.uses_grid:
                kernel.statements = [
                    Loop(builder.workgroup, product(builder.grid), kernel.statements, is_parallel=True)
                ]
                kernel.work = {
                    op: summed(flops, builder.workgroup, product(builder.grid)) for op, flops in kernel.work.items()
                }
            return kernel


def _arguments(builder: KernelBuilder, function: Op) -> list[Any]:
    arguments: list[Any] = []
    bindings = 0
    for name, kind in function.regions[0].blocks[0].arguments:
        shaped = shaped_type(kind or "")
        if kind and is_scalar(kind):
            arguments.append(builder.parameter(len(arguments) - bindings, signless(kind)))
            continue
        if kind != "!stream.binding" and not (shaped and shaped.kind == "dispatch"):
            raise ProgramError(f"the kernel's argument {name} has the type {kind}, which is not supported", function)
        binding = Binding(bindings, 0, kind)
        is_complete = shaped and not shaped.dynamic_count
        arguments.append(
            ops.memory.bound_memory(builder, binding, shaped, builder.shape_of(shaped, ""))
            if shaped and is_complete
            else binding
        )
        bindings += 1
    return arguments
