"""linalg.softmax, as an expression that the compiler finds the row's maximum and sum in."""

import math
from collections.abc import Sequence

from dispatchlens_analyses.kernels.builder import KernelBuilder, lowers
from dispatchlens_analyses.kernels.elements import accumulation_type, cast
from dispatchlens_analyses.kernels.folds import folds_in, reduction
from dispatchlens_analyses.kernels.operands import OpReader
from dispatchlens_analyses.kernels.tensors import Tensor, tensor_of
from dispatchlens_analyses.symbolic.nodes import Index, Node, constant, product

_FLOPS_PER_ELEMENT = 5  # A maximum, a difference, an exponential, a sum and a quotient.


@lowers("linalg.softmax")
def softmax(builder: KernelBuilder, op: OpReader) -> Tensor:
    source = op.tensor("input")
    axis = op.dimension("dimension", source.rank)
    if folds_in([source.value]):
        # Each element is read three times, which is too often to compute a reduction again.
        builder.statements.materialize(source)
    builder.context.count_work(_FLOPS_PER_ELEMENT * product(source.shape))
    with builder.context.uncounted():
        return tensor_of(source.shape, lambda indices: _element(builder, source, axis, indices))


def _element(builder: KernelBuilder, source: Tensor, axis: int, indices: Sequence[Index]) -> Node:
    """Returns `exp(x - max) / sum(exp(x - max))`, where the maximum and the sum are over the element's row."""
    wide_type = accumulation_type(source.element)
    row_shape = [source.shape[axis]]

    def in_row(position: Sequence[Index]) -> Node:
        return cast(source.at([*indices[:axis], *position, *indices[axis + 1 :]]), wide_type)

    row_maximum = reduction("maxnumf", constant(-math.inf, wide_type), row_shape, in_row)

    def weight(position: Sequence[Index]) -> Node:
        return builder.apply("exp", builder.apply("subf", in_row(position), row_maximum))

    row_sum = reduction("addf", constant(0, wide_type), row_shape, weight)
    reciprocal = builder.apply("divf", constant(1, wide_type), row_sum)
    return cast(builder.apply("mulf", weight([indices[axis]]), reciprocal), source.element)
