"""What the ops of a kernel say about its result: the work that makes it, and how precise that can be."""

import re
from collections import Counter
from typing import NamedTuple

from dispatchlens_analyses.model.caching import own_cache
from dispatchlens_grammar.ops.tokens import without_noise
from dispatchlens_grammar.tree import Op

# The relative error that one site may add for a type that it computes in. For f16 and bf16 that is 16 roundings.
_ALLOWED_ERRORS = {"f16": 8e-3, "bf16": 6e-2, "f8": 0.3, "f4": 0.5, "i8": 0.15, "i4": 0.4, "i2": 0.8}
LEAST_ALLOWED_ERROR = 2e-4

_ELEMENT = re.compile(r"(?<=[x<\s])(?:bf16|f\d+(?:E\w+)?|i\d+)\b")
_VALUE = re.compile(r"%[\w$.#-]+")
_TENSOR_OPS = ("linalg.", "iree_linalg_ext.")
_NOT_COMPUTING = (
    ".constant",
    ".yield",
    ".index",
    ".generic",
    ".fill",
    ".index_cast",
    ".index_castui",
    ".pack",
    ".unpack",
)
_ONLY_MOVING = (".extf", ".truncf", ".extsi", ".extui", ".trunci", ".transpose", ".broadcast", ".copy", ".bitcast")


class KernelOp(NamedTuple):
    """An op that computes or converts data."""

    op: Op
    operands: list[str]
    elements: list[str]
    """The element types that it names. The last is that of its result."""


def kernel_ops(function: Op) -> list[KernelOp]:
    """Returns the ops of a kernel that work on its data, and not on its push constants or its indices."""

    def described(op: Op) -> KernelOp:
        text = without_noise(op.own_text())
        return KernelOp(op, _VALUE.findall(text), _ELEMENT.findall(text))

    def find() -> list[KernelOp]:
        candidates = (described(op) for op in function.walk() if _works_on_data(op, function))
        return [candidate for candidate in candidates if candidate.elements]

    return own_cache(function, "ops on data", find)


def _works_on_data(op: Op, function: Op) -> bool:
    if op.name.endswith(_NOT_COMPUTING):
        return False
    is_in_a_body = op.parent is not function
    return op.name.startswith(_TENSOR_OPS) or (is_in_a_body and op.name.startswith(("arith.", "math.")))


def work_of(function: Op) -> dict[str, int]:
    """Returns how often a kernel names each op, but for those that a change of type or layout brings along."""
    return Counter(op.name for op, _, _ in kernel_ops(function) if not op.name.endswith(_ONLY_MOVING))


def allowed_error(function: Op) -> float:
    """Returns the relative error that the narrowest type in a kernel explains. A mask of bytes does not count."""
    elements = (element for _, _, elements in kernel_ops(function) if "i1" not in elements for element in elements)
    return max(map(allowed_error_of, elements), default=LEAST_ALLOWED_ERROR)


def allowed_error_of(element: str) -> float:
    return _ALLOWED_ERRORS.get(element.partition("E")[0], LEAST_ALLOWED_ERROR)


def adding_op(function: Op, element: str) -> Op | None:
    """Returns the first op that adds up values of a type: one in the body of a reduction, or a named contraction."""
    for op, _, elements in kernel_ops(function):
        is_in_reduction = op.name == "arith.addf" and op.parent is not None and "reduction" in op.parent.own_text()
        if elements[-1] == element and (is_in_reduction or op.name.startswith(_TENSOR_OPS)):
            return op
    return None
