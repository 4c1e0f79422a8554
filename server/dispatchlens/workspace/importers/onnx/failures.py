"""Puts IREE's refusal of an imported node into ONNX's terms."""

import re

from dispatchlens.workspace.importers import ImportedModel
from dispatchlens_grammar.origins import name_of
from dispatchlens_grammar.tree import Op

_OPERATOR = re.compile(r'"onnx\.(\w+)"')
_TENSOR = re.compile(r"!torch\.vtensor<(\[.*?\]),(\w+)>")
_ATTRIBUTE = re.compile(r"torch\.onnx\.(\w+) = (\[.*?\]|\".*?\"|[^ ,}]+)")
_TYPE_OF_NUMBER = re.compile(r" : \w+")
_GENERIC_FORM = re.compile(r": (?:%\S+ = )?\"[\w.]+\"\(.*| loc\(.*", re.DOTALL)


def why_refused(model: ImportedModel, op: Op, cause: str) -> str | None:
    """Returns the message for an op that IREE failed at with `cause`, or None if the op is of no node."""
    nodes = (model.nodes.get(name_of(outer) or "") for outer in (op, *op.ancestors()))
    if (node := next(filter(None, nodes), None)) is None:
        return None
    kind, op_text = node.kind, op.own_text()
    operator = _OPERATOR.search(op_text)
    subject = f"this {kind}"
    if operator and operator[1] != kind:
        subject = f"the {operator[1]} that is part of this {kind}"
    inputs = [f"{element}{shape}" for shape, element in _TENSOR.findall(op_text.rpartition("->")[0])]
    attributes = [f"{name}={_TYPE_OF_NUMBER.sub('', value)}" for name, value in _ATTRIBUTE.findall(op_text)]
    details = (f" of {', '.join(inputs)}" if inputs else "") + (f" with {', '.join(attributes)}" if attributes else "")
    if "failed to legalize operation 'torch.operator'" in cause:
        return f"IREE cannot lower {subject}{details}: it lacks the op, or these types or attributes of it"
    return f"IREE cannot compile {subject}{details}: {_GENERIC_FORM.sub('', cause).rstrip('.')}"
