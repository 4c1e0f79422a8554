"""Works out which nodes of a model each node of ONNX Runtime's optimised graph stands for.

The optimiser fuses, drops and renames nodes, but a value that it keeps has its old name. So a kernel stands for all
that the model computes between the kept values before it and those that it makes.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import onnx

# Where the layout changes, so do the values' names. The new node is then named after the old value or the old node.
_BLOCKED_LAYOUT = re.compile(r"(?P<value>.*?)(?:_bn|_mul)?_nchwc(?:_token_\d+)?")
_UNIQUE_SUFFIX = re.compile(r"(?:_token_\d+)+$")
_SUMMAND = 3  # The input that a blocked convolution adds to its result.


class Fusion(NamedTuple):
    """Nodes of the optimised graph, by position, and the values of the model that they compute."""

    positions: list[int]
    values: list[str]


class _Graph:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self.nodes = list(graph.node)
        self.producers = {value: position for position, node in enumerate(self.nodes) for value in node.output if value}
        self.consumers: dict[str, set[int]] = defaultdict(set)
        self.named: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for position, node in enumerate(self.nodes):
            self.named[node.name].append(node)
            for value in _values_read_by(node):
                self.consumers[value].add(position)

    def through(self, value: str, operator: str) -> str:
        """Returns the result of the only node that reads a value, if it has this operator, or else the value."""
        readers = [self.nodes[position] for position in self.consumers[value]]
        return readers[0].output[0] if [reader.op_type for reader in readers] == [operator] else value


def fusions_between(original: onnx.GraphProto, optimized: onnx.GraphProto) -> list[Fusion]:
    """Returns each node of the optimised graph in one fusion. Each node of the model is in at most one."""
    before, after = _Graph(original), _Graph(optimized)
    made = [_values_made_by(node, before) for node in after.nodes]
    kept = {value for values in made for value in values}

    # A node that makes only new values is a step of the kernel that reads them, if there is just one.
    owners = list(range(len(after.nodes)))
    for position in reversed(range(len(after.nodes))):
        readers = {owners[reader] for value in after.nodes[position].output for reader in after.consumers[value]}
        if not made[position] and len(readers) == 1:
            owners[position] = readers.pop()
    members: dict[int, list[int]] = defaultdict(list)
    for position, owner in enumerate(owners):
        members[owner].append(position)

    claimed: set[int] = set()
    return [Fusion(members[owner], _claim(made[owner], before, kept, claimed)) for owner in sorted(members)]


def _claim(results: Iterable[str], graph: _Graph, kept: set[str], claimed: set[int]) -> list[str]:
    """Claims the free nodes from which some values are computed, back to the kept values. Returns their values."""
    found = []
    pending = list(results)
    while pending:
        position = graph.producers.get(pending.pop())
        if position is not None and position not in claimed:
            claimed.add(position)
            found.append(position)
            pending += (value for value in _values_read_by(graph.nodes[position]) if value not in kept)
    return [value for position in sorted(found) for value in graph.nodes[position].output if value]


def _values_made_by(node: onnx.NodeProto, original: _Graph) -> list[str]:
    """Returns the values of the model that a node of the optimised graph makes, in whichever layout."""
    if kept := [value for value in node.output if value in original.producers]:
        return kept
    if (blocked := _BLOCKED_LAYOUT.fullmatch(node.name)) and blocked["value"] in original.producers:
        value = blocked["value"]
        if len(node.input) > _SUMMAND and node.input[_SUMMAND]:
            value = original.through(value, "Add")
        activations = (attribute.s.decode() for attribute in node.attribute if attribute.name == "activation")
        return [original.through(value, next(activations, ""))]
    namesakes = original.named.get(node.name) or original.named.get(_UNIQUE_SUFFIX.sub("", node.name), [])
    is_same_node = bool(node.name) and len(namesakes) == 1 and node.op_type.endswith(namesakes[0].op_type)
    return list(filter(None, namesakes[0].output)) if is_same_node else []


def _values_read_by(node: onnx.NodeProto) -> Iterator[str]:
    """Yields a node's inputs, and the values that its subgraphs read."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _values_read_by(inner)
