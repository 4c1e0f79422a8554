"""Reads off a kernel what it computes, how precise its types let that be, and whether its bytes are unsigned."""

import re
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from dispatchlens_analyses.kernels.ir import Buffer, Load, Nest, all_statements
from dispatchlens_analyses.model.caching import own_cache
from dispatchlens_analyses.model.executables import Export
from dispatchlens_analyses.symbolic.intervals import Interval
from dispatchlens_analyses.symbolic.nodes import INDEX, Node, bounds
from dispatchlens_grammar.ops.tokens import without_noise
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.types import is_float

# The relative error that one site may add for a type that it computes in. For f16 and bf16 that is 16 roundings.
_ALLOWED_ERRORS = {"f16": 8e-3, "bf16": 6e-2, "f8": 0.3, "f4": 0.5, "i8": 0.15, "i4": 0.4, "i2": 0.8}
LEAST_ALLOWED_ERROR = 2e-4
_BYTE_VALUES = Interval(-128, 255)
_LARGEST_SIGNED_BYTE = 127

_ELEMENT = re.compile(r"(?<=[x<\s])(?:bf16|f\d+(?:E\w+)?|i\d+)\b")
_VALUE = re.compile(r"%[\w$.#-]+")
_TENSOR_OPS = ("linalg.", "iree_linalg_ext.")
_NOT_COMPUTING = (
    *(".constant", ".yield", ".generic", ".fill", ".pack", ".unpack"),
    *(".index", ".index_cast", ".index_castui"),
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
    """Returns how often a kernel names each op, without those that only change a type or a layout."""
    return Counter(op.name for op, _, _ in kernel_ops(function) if not op.name.endswith(_ONLY_MOVING))


def computing_types(function: Op) -> set[str]:
    """Returns the element types that a kernel computes in. A mask of bytes does not count."""
    return {element for _, _, elements in kernel_ops(function) if "i1" not in elements for element in elements}


def allowed_error_of(*elements: str) -> float:
    """Returns the relative error that the narrowest of some types explains."""
    errors = (_ALLOWED_ERRORS.get(element.partition("E")[0], LEAST_ALLOWED_ERROR) for element in elements)
    return max(errors, default=LEAST_ALLOWED_ERROR)


def stores_unsigned(export: Export, output: int, unsigned_bindings: Collection[int | None]) -> bool:
    """Returns whether an output of bytes, which MLIR leaves signless, holds values from 0 to 255.

    That shows in where its values come from: a conversion to unsigned, a clamp to that range, or unsigned bytes.
    """
    nests = (statement for statement in all_statements(export.kernel.statements) if isinstance(statement, Nest))
    stores = [store for nest in nests for store in nest.stores]

    def stored_in(buffer: Buffer) -> list[Node]:
        return [store.value for store in stores if store.place.buffer.storage == buffer.storage]

    pending = stored_in([footprint.span for footprint in export.footprints if footprint.is_write][output])
    seen: set[Node] = set()
    while pending:
        value = pending.pop()
        if value in seen or is_float(value.type) or value.type in ("i1", INDEX):
            continue
        seen.add(value)
        if value.op == "trunci" and _BYTE_VALUES.contains(clamped := bounds(value.args[0])):
            return clamped.low >= 0 and clamped.high > _LARGEST_SIGNED_BYTE
        if value.op == "fptoui" or (isinstance(value, Load) and value.buffer.binding in unsigned_bindings):
            return True
        pending += stored_in(value.buffer) if isinstance(value, Load) else value.args
    return False


def adding_op(function: Op, element: str) -> Op | None:
    """Returns the first op that adds up values of a type: one in the body of a reduction, or a named contraction."""
    for op, _, elements in kernel_ops(function):
        is_in_reduction = op.name == "arith.addf" and op.parent is not None and "reduction" in op.parent.own_text()
        if elements[-1] == element and (is_in_reduction or op.name.startswith(_TENSOR_OPS)):
            return op
    return None
