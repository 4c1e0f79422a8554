"""The ops that read named parameters: weights that are kept in files beside the module."""

from collections.abc import Sequence

from dispatchlens_analyses.host.commands import Allocated, Copy
from dispatchlens_analyses.host.evaluator import Host, evaluates
from dispatchlens_analyses.host.operands import require_count
from dispatchlens_analyses.host.ssa_values import Value
from dispatchlens_analyses.host.values import Allocation, Range
from dispatchlens_analyses.symbolic.nodes import Index
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.constants import ParameterName, Part
from dispatchlens_grammar.values.patterns import unquote


@evaluates("stream.cmd.parameter.load", "io_parameters.load")
def load_parameters(host: Host, op: Op) -> list[Value]:
    loaded = _parameter_ranges(host, op, host.sizes("result_size"))
    for parameter in loaded:
        host.machine.record(Allocated(parameter.allocation))
    return [*loaded, host.signal(host.awaited())]


@evaluates("stream.cmd.parameter.read", "stream.cmd.parameter.gather", "io_parameters.gather")
def read_parameters(host: Host, op: Op) -> Value:
    target = host.resource("target")
    sources = _parameter_ranges(host, op, host.sizes("length"))
    offsets = host.sizes("target_offset")
    require_count(offsets, len(sources), "target offset")
    copies = [
        Copy(op, host.times, source, target.part(offset, source.length)) for source, offset in zip(sources, offsets)
    ]
    return host.submit(copies)


def _parameter_ranges(host: Host, op: Op, lengths: Sequence[Index]) -> list[Range]:
    """Returns the bytes that an op reads of each parameter, as constants whose contents a device looks up by name."""
    view = op.view
    scope = _scope(host, op)
    keys = view.all("key") or view.listed("source_keys") or view.listed("source_key")
    offsets = host.sizes("source_offset")
    require_count(offsets, len(keys), "offset")
    require_count(lengths, len(keys), "length")
    ranges = []
    for key, offset, length in zip(keys, offsets, lengths):
        end = offset + length
        needed_bytes = end if isinstance(end, int) else 0
        name = ParameterName(scope, _string(host, key))
        contents = Part(offset=0, length=needed_bytes, decode=None, parameter=name)
        ranges.append(Range(Allocation(end, "constant", op, [contents]), offset, length))
    return ranges


def _scope(host: Host, op: Op) -> str:
    """Returns the scope in which an op looks for its parameters. It is empty if the op names none, or a null one."""
    for scope in op.view.all("scope") or op.view.listed("source_scope"):
        is_null = scope.startswith("%") and host.value_named(scope) is None
        if not is_null:
            return _string(host, scope)
    return ""


def _string(host: Host, spelled: str) -> str:
    """Returns a scope or a key. Releases spell it as a string, or as a value that `util.buffer.constant` defines."""
    if spelled.startswith("%"):
        definition = host.resource_named(spelled).allocation.op
        if definition is not None:
            spelled = definition.view.require("value")
    # A type may follow the string.
    string, closing_quote, _ = spelled.rpartition('"')
    return unquote(string + closing_quote) if string else spelled
