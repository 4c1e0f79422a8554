"""Copies kernel IR with other sizes and buffers. The copy has variables of its own."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from dispatchlens_analyses.kernels.ir import Buffer, Load, Loop, Nest, Statement, map_statements
from dispatchlens_analyses.symbolic.building import rebuild
from dispatchlens_analyses.symbolic.nodes import Index, Node, Variable, lift, plain, variable
from dispatchlens_analyses.symbolic.value_nodes import Fold
from dispatchlens_hal.graph.graphs import with_control_values

WithSizes = Callable[[Buffer], Buffer]


class Copier:
    """Makes one copy.

    `replacement` gives what a node becomes, or None to copy it part by part. `bound_buffer` gives what a part of a
    binding becomes, and gets a function that copies the sizes of a buffer.
    """

    def __init__(
        self, replacement: Callable[[Node], Index | None], bound_buffer: Callable[[Buffer, WithSizes], Buffer]
    ) -> None:
        self._replacement = replacement
        self._bound_buffer = bound_buffer
        self._nodes: dict[Node, Node] = {}
        self._buffers: dict[Buffer, Buffer] = {}

    def statements(self, statements: Sequence[Statement]) -> list[Statement]:
        return map_statements(statements, self._statement)

    def size(self, size: Index) -> Index:
        return size if isinstance(size, int) else plain(self._node(size))

    def _statement(self, statement: Statement) -> Statement:
        if isinstance(statement, Nest):
            nest = statement.with_roots(self._values(statement.roots))
            return replace(nest, variables=self._variables(nest.variables), extents=list(map(self.size, nest.extents)))
        copy = with_control_values(statement, self._values)
        if isinstance(copy, Loop):
            return replace(copy, counter=self._node(copy.counter).expect(Variable))
        return copy

    def _values(self, roots: Sequence[Index]) -> list[Node]:
        return [self._node(lift(root)) for root in roots]

    def _variables(self, variables: Sequence[Variable]) -> list[Variable]:
        return [self._node(each).expect(Variable) for each in variables]

    def _node(self, node: Node) -> Node:
        if node not in self._nodes:
            replacement = self._replacement(node)
            self._nodes[node] = self._copy(node) if replacement is None else lift(replacement)
        return self._nodes[node]

    def _copy(self, node: Node) -> Node:
        match node:
            case Variable():
                return variable(None if node.extent is None else self.size(node.extent), node.type)
            case Load():
                return self._buffer(node.buffer).load(self._values(node.args))
            case Fold():
                counters, accumulators = self._variables(node.counters), self._variables(node.accumulators)
                extents = list(map(self.size, node.extents))
                return Fold(counters, extents, accumulators, self._values(node.initial), self._values(node.following))
        return rebuild(node, self._values(node.args))

    def _buffer(self, buffer: Buffer) -> Buffer:
        if buffer not in self._buffers:
            is_bound = buffer.binding is not None
            self._buffers[buffer] = (
                self._bound_buffer(buffer, self._with_sizes) if is_bound else self._with_sizes(buffer)
            )
        return self._buffers[buffer]

    def _with_sizes(self, buffer: Buffer) -> Buffer:
        return replace(
            buffer,
            shape=tuple(map(self.size, buffer.shape)),
            offset=self.size(buffer.offset),
            stated_strides=buffer.stated_strides and tuple(map(self.size, buffer.stated_strides)),
        )
