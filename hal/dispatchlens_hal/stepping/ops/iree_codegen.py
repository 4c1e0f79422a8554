"""iree_codegen and iree_gpu: tiles of matrix instructions, barriers on tensors, and the ops that compute nothing."""

import numpy as np

from dispatchlens_analyses.kernels.checks import expect_count
from dispatchlens_grammar.values.attributes import as_dictionary, as_int, as_list
from dispatchlens_hal.stepping.accesses import contents, within_sizes
from dispatchlens_hal.stepping.frames import Frame
from dispatchlens_hal.stepping.matrices import multiply_add
from dispatchlens_hal.stepping.matrix_layouts import instruction_of
from dispatchlens_hal.stepping.memory import Value, View
from dispatchlens_hal.stepping.ops.gpu import wait_for_workgroup
from dispatchlens_hal.stepping.ops.linalg import stored
from dispatchlens_hal.stepping.ops.vector_reductions import along, loops_by_operand
from dispatchlens_hal.stepping.reading import OpReader, Step, nothing, steps
from dispatchlens_hal.stepping.values import Data, number, where


@steps("iree_codegen.workgroup_count_hint", "iree_codegen.smt.constraints", "iree_gpu.global_subgroup_barrier")
def no_effect(op: OpReader) -> Step:
    return nothing


@steps("iree_codegen.inner_tiled")
def inner_tiled(op: OpReader) -> Step:
    is_distributed = as_dictionary(op.view.require("semantics")).get("distributed") == "true"
    instruction = instruction_of(op.view.require("kind"), is_distributed)
    names = [*op.view.all("input"), *op.view.all("output")]
    expect_count(names, 3, "operands")
    count, loops = loops_by_operand(op)
    order = [*loops[2], *(loop for loop in range(count) if loop not in loops[2])]
    permutations = [list(map(as_int, as_list(text))) for text in op.view.listed("permutations")] or [[], [], []]
    # Each of these puts the axes of an operand's tile in the order that the instruction has them in.
    tile_orders = [[*range(len(own)), *(len(own) + np.argsort(tile))] for own, tile in zip(loops, permutations)]

    def reordered(data: Data, axes: list[int]) -> Data:
        return data.moved(lambda array: array.transpose([*axes, *range(len(axes), array.ndim)]))

    def operand(frame: Frame, position: int) -> Data:
        data = frame[names[position]]
        if not isinstance(data, Data):
            view = frame.view(names[position])
            data, mask = contents(frame, op.source_op, view), within_sizes(view.sizes)
            data = data if mask is None else where(mask, data, number(0, data.element))
        data = reordered(data, tile_orders[position])
        return data if position == 2 else data.moved(lambda array: along(array, loops[position], order))

    def compute(frame: Frame) -> Value:
        operands = [operand(frame, position) for position in range(3)]
        result = multiply_add(frame, op.source_op, instruction, operands, count, range(len(loops[2]), count))
        result = reordered(result, list(np.argsort(tile_orders[2])))
        output = frame[names[2]]
        return stored(frame, op, output, result) if isinstance(output, View) else result

    return op.gives(compute)


def _after_barrier(frame: Frame, op: OpReader, values: list[Value]) -> list[Value]:
    """Returns values that all threads have waited for. From here on, they update such a tensor together."""
    wait_for_workgroup(frame, op.source_op)
    return [value._replace(is_shared=True) if isinstance(value, View) else value for value in values]


@steps("iree_gpu.value_barrier")
def value_barrier(op: OpReader) -> Step:
    names = op.view.all("input")
    return op.gives_all(lambda frame: _after_barrier(frame, op, [frame[name] for name in names]))


@steps("iree_gpu.barrier_region")
def barrier_region(op: OpReader) -> Step:
    names = op.view.all("input")
    body = op.body()

    def compute(frame: Frame) -> list[Value]:
        return _after_barrier(frame, op, body(frame, _after_barrier(frame, op, [frame[name] for name in names])))

    return op.gives_all(compute)
