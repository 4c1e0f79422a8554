"""The sort of work that a kernel does, in a model's terms."""

from collections.abc import Sequence
from enum import StrEnum

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.kernels.folds import is_contraction, product_operands
from dispatchlens_analyses.kernels.ir import Kernel, all_expressions, loads_in
from dispatchlens_analyses.model.caching import own_cache
from dispatchlens_analyses.model.executables import Export
from dispatchlens_analyses.symbolic.nodes import Sum, walk
from dispatchlens_analyses.symbolic.value_nodes import Fold


class WorkKind(StrEnum):
    """What a user would call the work of a site."""

    MATMUL = "matmul"
    ATTENTION = "attention"
    CONVOLUTION = "convolution"
    POOLING = "pooling"
    NORM = "norm"
    SOFTMAX = "softmax"
    REDUCTION = "reduction"
    ELEMENTWISE = "elementwise"
    MOVEMENT = "data movement"
    OTHER = "other"
    """A sort, a scan or a Fourier transform."""
    UNKNOWN = "unknown"
    """The file does not hold the kernel, or it cannot be read."""


# The first key that is part of the name of an op in a kernel gives the kernel's kind.
_KINDS_OF_OPS = {
    "attention": WorkKind.ATTENTION,
    "linalg.conv": WorkKind.CONVOLUTION,
    "winograd": WorkKind.CONVOLUTION,
    "im2col": WorkKind.CONVOLUTION,
    "mmt4d": WorkKind.MATMUL,
    "matmul": WorkKind.MATMUL,
    "softmax": WorkKind.SOFTMAX,
    **dict.fromkeys(("ext.sort", "ext.topk", "ext.scan", "ext.fft"), WorkKind.OTHER),
}
_ROOTS = ("rsqrt", "sqrt")
_POWERS = ("powf", "fpowi")


def kind_of(export: Export | None) -> WorkKind:
    """Returns the kind of an export's kernel, going by what it computes and not by its name."""
    if export is None or export.function is None:
        return WorkKind.UNKNOWN
    return own_cache(export.function, "kind", lambda: _find_kind(export))


def _find_kind(export: Export) -> WorkKind:
    op_names = export.function.names_inside() if export.function else ()
    for part, kind in _KINDS_OF_OPS.items():
        if any(part in name for name in op_names):
            return kind
    try:
        return _kind_of_kernel(export.kernel)
    except ProgramError:
        return WorkKind.UNKNOWN


def _kind_of_kernel(kernel: Kernel) -> WorkKind:
    expressions = list(walk(all_expressions(kernel.statements)))
    folds = [expression for expression in expressions if isinstance(expression, Fold)]
    ops = {expression.op for expression in expressions}
    if contractions := list(filter(is_contraction, folds)):
        return WorkKind.CONVOLUTION if any(map(_slides_a_window, contractions)) else WorkKind.MATMUL
    if any(map(_slides_a_window, folds)):
        return WorkKind.POOLING
    if folds and not ops.isdisjoint(("exp", "exp2")):
        return WorkKind.SOFTMAX
    if "rsqrt" in ops or (folds and not ops.isdisjoint(_ROOTS)) or _sums_squares(folds):
        return WorkKind.NORM
    if folds:
        return WorkKind.REDUCTION
    return WorkKind.ELEMENTWISE if any(flops != 0 for flops in kernel.work.values()) else WorkKind.MOVEMENT


def _slides_a_window(loop: Fold) -> bool:
    """Returns whether a load's index adds a counter of the reduction to an index of the output, as in a convolution."""
    counters = frozenset(loop.counters)
    indices = (index for load in loads_in([loop]) for index in load.args if isinstance(index, Sum))
    return any(index.free & counters and index.free & loop.free for index in indices)


def _sums_squares(folds: Sequence[Fold]) -> bool:
    for loop in folds:
        factors = product_operands(loop)
        if (factors and factors[0] is factors[1]) or any(part.op in _POWERS for part in walk(loop.following[-1:])):
            return True
    return False
