"""Arithmetic on indices: the affine dialect, and the util ops that IREE puts around push constants."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from dispatchlens_analyses.kernels.checks import expect_count_between, expect_some
from dispatchlens_analyses.model.promises import promises_of
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.values.affine import affine_map
from dispatchlens_grammar.values.attributes import as_int
from dispatchlens_hal.stepping.faults import FaultKind
from dispatchlens_hal.stepping.frames import Frame
from dispatchlens_hal.stepping.reading import OpReader, Step, steps
from dispatchlens_hal.stepping.scalars import bits_of
from dispatchlens_hal.stepping.values import Array, Data, Index, computed, number


def delinearized(position: Index, sizes: Sequence[Index]) -> list[Index]:
    """Returns the indices at a row-major position. The first size is not needed, and the first index may exceed it."""
    indices: list[Index] = []
    for size in reversed(sizes[1:]):
        # An empty shape has no element, so any indices will do.
        divisor = max(size, 1) if isinstance(size, int) else np.maximum(size, 1)
        indices.append(position % divisor)
        position = position // divisor
    return [position, *reversed(indices)][: len(sizes)]


def linearized(indices: Sequence[Index], sizes: Sequence[Index]) -> Index:
    position: Index = 0
    for index, size in zip(indices, sizes):
        position = position * size + index
    return position


def _index_result(values: Index, operands: Sequence[Data]) -> Data:
    array = values if isinstance(values, np.ndarray) else np.array([values])
    for operand in operands:
        if operand.origins is not None:
            return computed(np.broadcast_arrays(array, *(each.values for each in operands))[0], "index", operands)
    return Data(array, "index")


def _on_indices(op: OpReader, texts: Sequence[str], function: Callable[[list[Array]], Sequence[Index]]) -> Step:
    """Returns the step of a function of indices, or of vectors of them."""
    items = [text if text.startswith("%") else number(as_int(text), "index") for text in texts]

    def compute(frame: Frame) -> list[Data]:
        operands = [frame.data(item) if isinstance(item, str) else item for item in items]
        return [_index_result(result, operands) for result in function([operand.values for operand in operands])]

    return op.gives_all(compute)


@steps("affine.apply", "affine.min", "affine.max")
def affine(op: OpReader) -> Step:
    stated = affine_map(op.view.require("map"))
    expect_some(stated.results, "result in its map")
    extreme = np.maximum if op.name == "affine.max" else np.minimum

    names = op.view.all("operand")

    def compute(frame: Frame) -> Data:
        operands = [frame.data(name) for name in names]
        values = functools.reduce(extreme, stated.apply([operand.values for operand in operands]))
        return _index_result(values, operands)

    return op.gives(compute)


def _basis(op: OpReader, rank: int) -> list[str]:
    sizes = op.view.all("static_basis")
    expect_count_between(sizes, rank - 1, rank, "sizes in its basis")
    return ["0"] * (rank - len(sizes)) + list(sizes)


@steps("affine.delinearize_index")
def split_index(op: OpReader) -> Step:
    texts = [op.view.one("operand"), *_basis(op, len(op.results))]
    return _on_indices(op, texts, lambda operands: delinearized(operands[0], operands[1:]))


@steps("affine.linearize_index")
def join_indices(op: OpReader) -> Step:
    rank = len(op.view.all("operand"))
    texts = [*op.view.all("operand"), *_basis(op, rank)]
    return _on_indices(op, texts, lambda operands: [linearized(operands[:rank], operands[rank:])])


@steps("util.assume.int")
def assume(op: OpReader) -> Step:
    names = op.view.all("operand")

    def compute(frame: Frame) -> list[Data]:
        operands = [frame.data(name) for name in names]
        for data, promise in zip(operands, promises_of(op.source_op) if frame.run.checks else ()):
            for value in np.unique(bits_of(data.values, data.element)).tolist():
                if not promise.holds_for(value):
                    message = f"the kernel gets the value {value}, but the program promises {promise}"
                    frame.run.report(FaultKind.OUT_OF_BOUNDS, op.source_op, message)
        return operands

    return op.gives_all(compute)


@steps("util.optimization_barrier")
def unchanged(op: OpReader) -> Step:
    names = op.view.all("operand")
    if len(names) != len(op.results):
        raise MalformedError("it must have a result for each operand")
    return op.gives_all(lambda frame: [frame[name] for name in names])
