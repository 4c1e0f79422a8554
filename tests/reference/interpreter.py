"""Runs the statements of a kernel as they stand, with no schedule.

A nest is evaluated at all of its points at once, so each value is an array with one axis for each of the nest's
counters. Every other loop runs turn by turn. An access outside a buffer fails an assertion. The records of instruments
are not written, and bindings of elements that are packed several to a byte are not supported.
"""

import itertools
import math

import numpy as np

from dispatchlens_analyses.kernels.ir import Branch, Effect, Load, Loop, Nest, Repeat
from dispatchlens_analyses.symbolic.nodes import INDEX, Constant, Sum, lift
from dispatchlens_analyses.symbolic.value_nodes import Checked, Comparison, Fold, PassThrough, Result
from dispatchlens_grammar.values.scalars import numpy_type
from dispatchlens_grammar.values.types import is_float, storage_bits
from tests.reference.scalar_ops import apply, as_element


def interpret(kernel, bindings, parameters=(1, 1, 1)):
    """Runs a kernel on contiguous arrays, which it changes in place.

    `parameters` are the workgroup count along x, y and z, and then the push constants.
    """
    variables = {node: as_element(parameters[slot], node.type) for slot, node in kernel.parameters.items()}
    with np.errstate(all="ignore"):
        _run(kernel.statements, _Memory(bindings), variables)


def results_of(kernel, inputs):
    """Returns the outputs of a kernel of static shapes, whose bindings are its inputs and then its outputs."""
    spans = sorted(kernel.spans, key=lambda span: span.binding)
    outputs = [np.zeros(span.shape, numpy_type(span.element)) for span in spans[len(inputs) :]]
    interpret(kernel, [*(array.copy() for array in inputs), *outputs])
    return outputs


def _run(statements, memory, variables):
    for statement in statements:
        match statement:
            case Nest():
                _run_nest(statement, memory, variables)
            case Loop():
                for turn in range(_Values(memory, variables).number(statement.extent)):
                    _run(statement.body, memory, variables | {statement.counter: as_element(turn, INDEX)})
            case Branch():
                holds = _Values(memory, variables).number(statement.condition)
                _run(statement.body if holds else statement.otherwise, memory, variables)
            case Repeat():
                _run(statement.body, memory, variables)
                while _Values(memory, variables).number(statement.condition):
                    _run(statement.body, memory, variables)
            case _:
                assert isinstance(statement, Effect)


def _run_nest(nest, memory, variables):
    extents = [_Values(memory, variables).number(extent) for extent in nest.extents]
    if any(extent <= 0 for extent in extents):
        return
    points = [axis.astype(object) for axis in np.indices(extents, sparse=True)]
    values = _Values(memory, variables | dict(zip(nest.variables, points)))
    # Every value is read before any is written.
    writes = [(values.locate(store.place), values.of(store.value)) for store in nest.stores]
    for (elements, positions), value in writes:
        elements[np.broadcast_to(positions, extents)] = np.broadcast_to(value, extents)


class _Memory:
    """The bindings of a kernel, and the temporaries that it has used so far."""

    def __init__(self, bindings):
        self._bindings = [array.reshape(-1).view(np.uint8) for array in bindings]
        self._temporaries = {}

    def elements(self, buffer, offset, shape):
        """Returns a flat view of a buffer, which starts `offset` bytes into its binding."""
        if buffer.is_temporary:
            key = (buffer, *shape)
            if key not in self._temporaries:
                self._temporaries[key] = as_element(np.zeros(math.prod(shape)), buffer.element)
            return self._temporaries[key]
        assert storage_bits(buffer.element) >= 8, "packed elements are not supported"
        dtype = numpy_type(buffer.element)
        if buffer.data is not None:
            return np.frombuffer(buffer.data(), dtype)
        return self._bindings[buffer.binding][offset:].view(dtype)


class _Values:
    """The values of expressions, given those of some variables. Inside a fold, `outer` has those of the others."""

    def __init__(self, memory, variables, outer=None):
        self._memory = memory
        self._variables = frozenset(variables)
        self._known = dict(variables)
        self._outer = outer

    def of(self, node):
        if self._outer is not None and node.free.isdisjoint(self._variables):
            return self._outer.of(node)
        if node not in self._known:
            self._known[node] = self._evaluate(node)
        return self._known[node]

    def number(self, index):
        """Returns the value of an integer that is the same at every point."""
        return self.of(lift(index)).item()

    def locate(self, load):
        """Returns the flat memory that a load reads, and the positions that it reads in it."""
        buffer = load.buffer
        shape = [self.number(size) for size in buffer.shape]
        positions = np.zeros((), np.int64)
        for index_node, size, stride in zip(load.args, shape, buffer.strides, strict=True):
            index = self.of(index_node).astype(np.int64)
            assert np.all((index >= 0) & (index < size)), f"an index is outside a buffer of the shape {shape}"
            positions = positions + index * self.number(stride)
        return self._memory.elements(buffer, self.number(buffer.offset), shape), positions

    def _evaluate(self, node):
        if isinstance(node, Constant):
            return as_element(node.value, node.type)
        if isinstance(node, Load):
            elements, positions = self.locate(node)
            loaded = np.asarray(elements[positions])
            return loaded.astype(np.float64) if is_float(node.type) else as_element(loaded, node.type)
        if isinstance(node, Fold):
            return self._fold(node)
        if isinstance(node, Result):
            return self.of(node.loop)[node.position]
        if isinstance(node, PassThrough):
            return self.of(node.value)
        if isinstance(node, Sum):
            terms = (coefficient * math.prod(map(self.of, factors)) for factors, coefficient in node.terms.items())
            return as_element(sum(terms), INDEX)
        operands = [self.of(argument) for argument in node.args]
        if isinstance(node, Checked):
            index, size = operands
            return as_element(np.maximum(np.minimum(index, size - 1), 0), INDEX)
        return apply(
            node.op, node.type, node.args[0].type, operands, node.predicate if isinstance(node, Comparison) else None
        )

    def _fold(self, loop):
        """Returns the final value of each accumulator. A point whose loop is shorter sits out the later turns."""
        extents = [self.of(lift(extent)) for extent in loop.extents]
        current = [self.of(value) for value in loop.initial]
        for turn in itertools.product(*(range(np.max(extent)) for extent in extents)):
            counters = {counter: np.asarray(step, object) for counter, step in zip(loop.counters, turn)}
            inner = _Values(self._memory, counters | dict(zip(loop.accumulators, current)), outer=self)
            takes_part = math.prod(np.asarray(step < extent, bool) for step, extent in zip(turn, extents))
            current = [np.where(takes_part, inner.of(new), old) for new, old in zip(loop.following, current)]
        return current
