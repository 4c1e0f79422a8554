"""Names the nodes of an exported program, such that the ops into which they are decomposed keep those names."""

import re

from torch.export import ExportedProgram
from torch.fx import Node

from dispatchlens.workspace.importers import ModelNode

_LABEL = "dispatchlens_label"  # A key of a node's custom metadata, which tracing hands on.
_NO_MODULE = "_empty_nn_module_stack"  # Starts the path of a node that PyTorch added itself.
_CALL_NUMBER = re.compile(r"@\d+$")  # PyTorch tells the calls of one module apart like this.


def label_nodes(program: ExportedProgram) -> dict[str, ModelNode]:
    """Gives each node a label such as `blocks.2.up/linear_4`, its module and its name. Returns the nodes by label."""
    nodes = {}
    for node in program.graph.nodes:
        if node.op == "call_function":
            path = _module_path(node)
            label = f"{path}/{node.name}" if path else node.name
            nodes[label] = ModelNode(kind_of(node), path, [node.name])
            _set_label(node, label)
            _label_bodies(program, node, label)
    return nodes


def label_of(node: Node) -> str | None:
    """Returns the label of the node of the saved program that a node was made from."""
    label: str | None = node.meta.get("custom", {}).get(_LABEL)
    return label


def kind_of(node: Node) -> str:
    """Returns the operator of a node, such as `aten.linear.default`, or the name of the function that it calls."""
    return str(node.target) if hasattr(node.target, "namespace") else getattr(node.target, "__name__", node.op)


def described(node: Node) -> str:
    """Returns how a message names a node."""
    return f"{kind_of(node)} at {label_of(node) or node.name}"


def _label_bodies(program: ExportedProgram, caller: Node, label: str) -> None:
    """Labels the nodes that a node such as an `autocast` block holds."""
    for argument in caller.all_input_nodes:
        if argument.op == "get_attr":
            for body in program.graph_module.get_submodule(str(argument.target)).modules():
                for node in body.graph.nodes:
                    _set_label(node, label)


def _set_label(node: Node, label: str) -> None:
    node.meta["custom"] = {**node.meta.get("custom", {}), _LABEL: label}


def _module_path(node: Node) -> str:
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values() if not path.startswith(_NO_MODULE)]
    return _CALL_NUMBER.sub("", paths[-1]) if paths else ""
