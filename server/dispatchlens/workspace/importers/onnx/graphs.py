"""Walks, names and prunes the graphs of a model."""

import ast
import contextlib
from collections.abc import Container, Iterable, Iterator, Mapping, MutableSequence
from typing import Any

import onnx

from dispatchlens.workspace.importers.apart import ModelError

MICROSOFT = "com.microsoft"
"""The domain of ONNX Runtime's own ops."""
OWN_DOMAIN = "dispatchlens"
"""The domain of the nodes that exist only while a model is imported."""


class Names:
    """Gives out names that differ from each other, and from those that are taken."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._repeats = dict.fromkeys(taken, 0)

    def fresh(self, wanted: str) -> str:
        """Returns `wanted` if it is free, or else with a number after it."""
        name = wanted
        while name in self._repeats:
            self._repeats[wanted] += 1
            name = f"{wanted}_{self._repeats[wanted]}"
        self._repeats[name] = 0
        return name


def node_error(node: onnx.NodeProto, cause: str) -> ModelError:
    return ModelError(f"node '{node.name}' ({node.op_type}): {cause}")


def subgraphs_of(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Yields a graph, and then the branches and loop bodies in it."""
    yield graph
    for node in graph.node:
        for subgraph in subgraphs_of(node):
            yield from graphs_in(subgraph)


def nodes_in(graph: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.NodeProto]:
    """Yields the nodes of a graph, and then those of the branches and loop bodies in it."""
    yield from graph.node
    for node in graph.node:
        for subgraph in subgraphs_of(node):
            yield from nodes_in(subgraph)


def described_values(graph: onnx.GraphProto) -> Iterator[onnx.ValueInfoProto]:
    """Yields each statement of a value's type, also those in subgraphs."""
    return (value for part in graphs_in(graph) for value in (*part.input, *part.value_info, *part.output))


def value_names(graph: onnx.GraphProto) -> set[str]:
    """Returns the name of every value, also of those in subgraphs."""
    return {name for part in graphs_in(graph) for name in _defined_in(part)}


def names_read_by(node: onnx.NodeProto) -> set[str]:
    """Returns the node's inputs, and what its subgraphs read."""
    inner = (part for subgraph in subgraphs_of(node) for part in graphs_in(subgraph))
    return set(node.input).union(*(_read_in(part) for part in inner)) - {""}


def name_nodes(graph: onnx.GraphProto) -> None:
    """Gives each node a name of its own. A nameless node is called after its op and its first output."""
    nodes = list(nodes_in(graph))
    names = Names(node.name for node in nodes)
    seen = {""}
    for node in nodes:
        if node.name in seen:
            node.name = names.fresh(node.name or "_".join([node.op_type, *node.output[:1]]))
        seen.add(node.name)


def makers_of(graph: onnx.GraphProto) -> dict[str, str]:
    """Returns the name of the node that makes each value."""
    return {output: node.name for node in nodes_in(graph) for output in node.output if output}


def inherit_names(graph: onnx.GraphProto, makers: Mapping[str, str], owner: str = "") -> None:
    """Names each nameless node after the node that it helps to replace. `makers` are those before the replacement."""
    name = owner
    for node in reversed(graph.node):
        name = node.name or next((makers[output] for output in node.output if output in makers), owner or name)
        node.name = name
        for subgraph in subgraphs_of(node):
            inherit_names(subgraph, makers, name)


def layer_of(node: onnx.NodeProto) -> str:
    """Returns the path of the module that a node was exported from, as either of PyTorch's exporters notes it."""
    for entry in node.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes":
            with contextlib.suppress(ValueError, SyntaxError, TypeError, LookupError):
                return str(ast.literal_eval(entry.value)[-2])  # The last is the node itself.
    return ".".join(filter(None, node.name.split("/")[:-1]))


def separate_scopes(graph: onnx.GraphProto) -> None:
    """Renames values in subgraphs until no two values of the model have one name."""
    names = Names(value_names(graph))
    seen: set[str] = set()
    for part in graphs_in(graph):
        own = _defined_in(part)
        if renamed := {name: names.fresh(name) for name in sorted(own & seen)}:
            _rename(part, renamed)
        seen |= _defined_in(part)


def sort_nodes(graph: onnx.GraphProto) -> None:
    """Sorts the nodes so that each follows those that it reads from. Raises `ModelError` if there is no such order."""
    defined = {value.name for value in (*graph.input, *graph.initializer)}
    ordered = []
    waiting = list(graph.node)
    while waiting:
        postponed = []
        for node in waiting:
            inner = set().union(*map(value_names, subgraphs_of(node)))
            if missing := names_read_by(node) - inner - defined:
                postponed.append((node, missing))
            else:
                ordered.append(node)
                defined.update(node.output)
        if len(postponed) == len(waiting):
            node, missing = postponed[0]
            raise node_error(node, f"nothing before it makes its input '{min(missing)}'")
        waiting = [node for node, _ in postponed]
    for output in graph.output:
        if output.name not in defined:
            raise ModelError(f"no node makes its output '{output.name}'")
    replace_nodes(graph, ordered)


def prune(graph: onnx.GraphProto) -> set[str]:
    """Removes the nodes and initializers that no output depends on, and returns the names of the values still read."""
    needed = {output.name for output in graph.output}
    kept = []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            for subgraph in subgraphs_of(node):
                prune(subgraph)
            kept.append(node)
            needed |= names_read_by(node)
    replace_nodes(graph, kept[::-1])
    remove_named(graph.initializer, {tensor.name for tensor in graph.initializer} - needed)
    return needed


def replace_nodes(graph: onnx.GraphProto, nodes: Iterable[onnx.NodeProto]) -> None:
    copies = onnx.GraphProto(node=nodes)
    graph.ClearField("node")
    graph.MergeFrom(copies)


def remove_named(entries: MutableSequence[Any], names: Container[str]) -> None:
    for position in reversed(range(len(entries))):
        if entries[position].name in names:
            del entries[position]


def _defined_in(graph: onnx.GraphProto) -> set[str]:
    given = {value.name for value in (*graph.input, *graph.initializer)}
    return given.union(*(node.output for node in graph.node)) - {""}


def _read_in(graph: onnx.GraphProto) -> set[str]:
    return {output.name for output in graph.output}.union(*(node.input for node in graph.node))


def _rename(graph: onnx.GraphProto, renamed: Mapping[str, str]) -> None:
    for part in graphs_in(graph):
        for value in (*part.input, *part.output, *part.value_info, *part.initializer):
            value.name = renamed.get(value.name, value.name)
        for node in part.node:
            node.input[:] = [renamed.get(name, name) for name in node.input]
            node.output[:] = [renamed.get(name, name) for name in node.output]
