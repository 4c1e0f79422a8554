"""The checks of a dispatch that need only its kernel's IR and its push constants."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.kernels.builder import Probes
from dispatchlens_analyses.kernels.ir import Loop, Nest, Repeat, Statement, always_needed
from dispatchlens_analyses.kernels.lowering import lower_kernel
from dispatchlens_analyses.model.caching import own_cache
from dispatchlens_analyses.model.executables import Export
from dispatchlens_analyses.model.promises import promises_of
from dispatchlens_analyses.statistics.costs import ParameterValues
from dispatchlens_analyses.symbolic.nodes import Node
from dispatchlens_analyses.symbolic.sizes import evaluate
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.types import bit_width
from dispatchlens_hal.compiler.folds import fold_parts


class BrokenPromise(NamedTuple):
    op: Op
    message: str


def broken_promises(export: Export, parameters: ParameterValues) -> Iterator[BrokenPromise]:
    """Yields each value of a launch that is not what the kernel's `util.assume.int` says."""
    for op, values in export.kernel.promised.items():
        for value, promise in zip(values, promises_of(op)):
            number = evaluate(value, parameters)
            if isinstance(number, int) and not promise.holds_for(number % (1 << bit_width(value.type))):
                yield BrokenPromise(op, f"the kernel gets the value {number}, but the program promises {promise}")


def has_promise_on_data(export: Export) -> bool:
    """Returns whether a kernel makes a promise of a value that is not known when it is launched."""
    return any(value.is_data or value.free for values in export.kernel.promised.values() for value in values)


def empty_tensor_in_use(export: Export) -> Op | None:
    """Returns a `tensor.empty` of a kernel whose elements go into a result, whatever the data are."""
    function = export.function
    if function is None:
        return None

    def find() -> list[Op]:
        try:
            kernel = lower_kernel(function, export.workgroup_size, Probes(empty_tensors=True))
        except ProgramError:
            return []
        # To copy an empty tensor is no fault, since the copy may still be filled.
        computed = [value for value in _stored_values(kernel.statements) if value.op != "probe"]
        return [kernel.origins[used.detail] for used in _needed_by(computed) if used.op == "probe"]

    return min(own_cache(function, "empty tensors in use", find), key=lambda op: op.start, default=None)


def _stored_values(statements: Sequence[Statement]) -> Iterator[Node]:
    """Yields the values that are stored outside any branch."""
    for statement in statements:
        if isinstance(statement, Nest):
            yield from (store.value for store in statement.stores)
        elif isinstance(statement, Loop | Repeat):
            yield from _stored_values(statement.body)


def _needed_by(roots: Sequence[Node]) -> set[Node]:
    """Returns the nodes that the roots depend on whichever way the selects go, through the folds too."""
    needed: set[Node] = set()
    pending = list(roots)
    while pending:
        expression = pending.pop()
        if expression in needed:
            continue
        needed.add(expression)
        if expression.op == "result":
            # A fold's first value matters only if its steps read it.
            parts = fold_parts(expression.args[0])
            step = parts.following[expression.detail]
            read = always_needed([step])
            pending += [step, *(first for carried, first in zip(parts.accumulators, parts.initial) if carried in read)]
        else:
            pending += expression.args[:1] if expression.op in ("select", "probe") else expression.args
    return needed
