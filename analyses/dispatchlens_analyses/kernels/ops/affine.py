"""Arithmetic on indices: the affine dialect, and the util ops that IREE puts around push constants."""

import functools

from dispatchlens_analyses.kernels.builder import KernelBuilder, lowers
from dispatchlens_analyses.kernels.checks import expect_count, expect_count_between, expect_nonzero, expect_some
from dispatchlens_analyses.kernels.elements import cast
from dispatchlens_analyses.kernels.ir import delinearize, linearize
from dispatchlens_analyses.kernels.operands import OpReader
from dispatchlens_analyses.kernels.ops.indexing import apply_map
from dispatchlens_analyses.kernels.signatures import check_operands
from dispatchlens_analyses.kernels.tensors import Value
from dispatchlens_analyses.symbolic.nodes import INDEX, Index, Node, lift, maximum, minimum, plain
from dispatchlens_grammar.values.affine import affine_map


@lowers("affine.apply", "affine.min", "affine.max")
def affine(builder: KernelBuilder, op: OpReader) -> Node:
    results = apply_map(affine_map(op.view.require("map")), op.indices("operand"))
    if op.name == "affine.apply":
        expect_count(results, 1, "results of its map")
    expect_some(results, "result in its map")
    return lift(functools.reduce(maximum if op.name == "affine.max" else minimum, results))


def _basis(op: OpReader, rank: int) -> list[Index]:
    """Returns a size for each of `rank` indices. The op may leave out the outermost, which is never needed."""
    sizes = op.indices("static_basis")
    expect_count_between(sizes, rank - 1, rank, "sizes in its basis")
    return sizes if len(sizes) == rank else [0, *sizes]


@lowers("affine.delinearize_index")
def split_index(builder: KernelBuilder, op: OpReader) -> list[Node]:
    (position,) = op.indices("operand", 1)
    return [lift(index) for index in delinearize(position, _basis(op, op.result_count))]


@lowers("affine.linearize_index")
def join_indices(builder: KernelBuilder, op: OpReader) -> Node:
    indices = op.indices("operand")
    return lift(linearize(indices, _basis(op, len(indices))))


@lowers("util.assume.int")
def assume(builder: KernelBuilder, op: OpReader) -> list[Node]:
    values = op.scalars("operand")
    if op.source_op.parent is builder.kernel.origins[0]:
        builder.kernel.promised[op.source_op] = values
    return values


@lowers("util.optimization_barrier")
def unchanged(builder: KernelBuilder, op: OpReader) -> list[Value]:
    return op.values("operand")


@lowers("util.align")
def align(builder: KernelBuilder, op: OpReader) -> Node:
    """Rounds a value up to a multiple of the alignment."""
    operands = op.scalars("operand")
    check_operands("ceildivui", operands)
    value, alignment = (plain(cast(operand, INDEX)) for operand in operands)
    expect_nonzero(alignment, "the alignment")
    aligned = (value + alignment - 1) // alignment * alignment
    return cast(lift(aligned), operands[0].type)
