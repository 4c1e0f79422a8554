"""Finds the sums that a coding may have got wrong by taking a scale or a zero point out of them.

`Σ a q - zero Σ a` is NaN for an infinite `a`, where `Σ a (q - zero)` is an infinity. Whatever goes wrong in that way is
not finite, so only such sums are made again, term by term.
"""

import math
from collections.abc import Callable, Sequence

from dispatchlens_analyses.kernels.folds import reduction
from dispatchlens_analyses.kernels.ir import Branch, Buffer, Nest, Statement, Store
from dispatchlens_analyses.symbolic.building import build, compare
from dispatchlens_analyses.symbolic.nodes import Index, Node, Variable, constant
from dispatchlens_hal.compiler.decisions import FinishPart


def unless_finite(
    shape: Sequence[Index], sum_at: Callable[[list[Variable]], Node], again: list[Statement], finish: FinishPart
) -> list[Statement]:
    """Returns statements that run `again` if any sum in a box is NaN or infinite."""
    magnitude = Buffer("f32", (1,)).load([0])
    total = reduction("addf", constant(0, "f32"), shape, lambda point: build("absf", "f32", sum_at(point)))
    check = finish("check", Nest([], [], [Store(magnitude, total)]))
    return [check, Branch(compare("uge", magnitude, constant(math.inf, "f32")), again)]
