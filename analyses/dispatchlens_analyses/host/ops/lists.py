"""The lists of the util dialect. A dry run does not follow them, since it may evaluate an op several times over."""

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.evaluator import Host, evaluates
from dispatchlens_analyses.host.ssa_values import HostList, Value
from dispatchlens_analyses.symbolic.nodes import unknown
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.attributes import body_of
from dispatchlens_grammar.values.types import is_scalar

_IN_A_LIST = "it is kept in a list"
_LONGEST_LIST = 1 << 24


@evaluates("util.list.create", "util.list.construct")
def create(host: Host, op: Op) -> Value:
    if host.machine.is_exact:
        return HostList(host.operands("operand"))
    host.listed += host.operands("operand")
    return unknown(_IN_A_LIST)


@evaluates("util.list.size")
def size(host: Host, op: Op) -> Value:
    return len(_items(host)) if host.machine.is_exact else unknown(_IN_A_LIST)


@evaluates("util.list.resize")
def resize(host: Host, op: Op) -> None:
    if not host.machine.is_exact:
        return
    items = _items(host)
    length = _number(host, "length", _LONGEST_LIST)
    holds_numbers = is_scalar(body_of(op.view.one("subject_type")))
    items += [0 if holds_numbers else None] * (length - len(items))
    del items[length:]


@evaluates("util.list.get")
def get_item(host: Host, op: Op) -> Value:
    if not host.machine.is_exact:
        return unknown(_IN_A_LIST)
    items = _items(host)
    return items[_number(host, "index", len(items))]


@evaluates("util.list.set")
def set_item(host: Host, op: Op) -> None:
    if host.machine.is_exact:
        items = _items(host)
        items[_number(host, "index", len(items))] = host.operand("source")
    else:
        host.listed.append(host.operand("source"))


def _items(host: Host) -> list[Value]:
    subject = host.operand("subject")
    if not isinstance(subject, HostList):
        raise MalformedError("its first operand is no list")
    return subject.items


def _number(host: Host, field: str, limit: int) -> int:
    number = host.size(field)
    if not isinstance(number, int) or not 0 <= number < limit:
        raise ProgramError(f"the {field} of {host.op.name} is {number}, and must be below {limit}", host.op)
    return number
