"""The checks of a dispatch that need only its kernel's IR and its push constants."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dispatchlens_analyses.effects.costs import ParameterValues
from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.kernels.builder import Probes
from dispatchlens_analyses.kernels.effect_nodes import Probe
from dispatchlens_analyses.kernels.ir import Loop, Nest, Repeat, Statement, always_needed
from dispatchlens_analyses.kernels.lowering import lower_kernel
from dispatchlens_analyses.model.caching import own_cache
from dispatchlens_analyses.model.executables import Export
from dispatchlens_analyses.model.promises import promises_of
from dispatchlens_analyses.symbolic.nodes import Node, descend
from dispatchlens_analyses.symbolic.sizes import evaluate
from dispatchlens_analyses.symbolic.value_nodes import Result
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.types import bit_width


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
        computed = [value for value in _stored_values(kernel.statements) if not isinstance(value, Probe)]
        return [kernel.origins[used.origin] for used in descend(computed, _needed_operands) if isinstance(used, Probe)]

    return min(own_cache(function, "empty tensors in use", find), key=lambda op: op.start, default=None)


def _stored_values(statements: Sequence[Statement]) -> Iterator[Node]:
    """Yields the values that are stored outside any branch."""
    for statement in statements:
        if isinstance(statement, Nest):
            yield from (store.value for store in statement.stores)
        elif isinstance(statement, Loop | Repeat):
            yield from _stored_values(statement.body)


def _needed_operands(expression: Node) -> Sequence[Node]:
    """Returns what a node depends on whichever way the selects go, through the folds too."""
    if isinstance(expression, Result):
        # A fold's first value matters only if its steps read it.
        loop = expression.loop
        step = loop.following[expression.position]
        read = always_needed([step])
        return [step, *(first for carried, first in zip(loop.accumulators, loop.initial) if carried in read)]
    return expression.args[:1] if expression.op in ("select", "probe") else expression.args
