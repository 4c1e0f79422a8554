"""Digests of the kernel that a site runs."""

import re
from collections.abc import Iterator, Sequence

from dispatchlens_analyses.host.commands import Dispatch
from dispatchlens_analyses.model.caching import own_cache
from dispatchlens_analyses.model.executables import EXPORTS, VARIANT, Export
from dispatchlens_analyses.model.functions import FUNCTIONS
from dispatchlens_analyses.model.structure import structure_of
from dispatchlens_grammar.names import result_types_by_group
from dispatchlens_grammar.ops.tokens import without_noise
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.patterns import NAME, STRING, SYMBOL_PART, VALUE, symbol_path
from dispatchlens_native.cache import digest

_SYMBOL = re.compile(SYMBOL_PART)
_LOCAL_NAME = re.compile(rf"(?P<name>{VALUE}|\^{NAME})(?P<result>#\d+)?|{STRING}")
_KERNEL_HOLDERS = (VARIANT, "builtin.module")
_BINDING = "!stream.binding"
_SUBSPAN = "stream.binding.subspan"
_OFFSET = re.compile(rf"\[{VALUE}(?:#\d+)?\]")


def kernel_digest(export: Export) -> str:
    """Returns the digest of an export, of its kernel, and of what it shares with the executable's other exports."""
    executable, declaration, function = export.executable, export.op, export.function
    if export.is_inline or declaration is None or function is None:
        return structure_of(executable)
    own = own_cache(function, "kernel digest", lambda: digest(*map(structure_of, with_symbols(function))))
    return digest(_shared_digest(executable), structure_of(declaration), own)


def work_digest(dispatch: Dispatch) -> str | None:
    """Returns the digest of what a dispatch computes, wherever its tensors lie, or None if that is not known.

    IREE writes the offsets of tensors into a kernel, or passes them as constants, and moves them after any edit.
    """
    export = dispatch.export
    if export is None:
        return None
    function, declaration = export.function, export.op
    if not (function and declaration and function.find(_SUBSPAN) and len(function.regions[0].blocks) == 1):
        words = dispatch.push_constants
        return None if None in words else digest(kernel_digest(export), repr(words))

    # A kernel may be faster on weights, which the device prepares at load.
    bindings = iter(str(binding.range.placed.allocation.kind == "constant") for binding in dispatch.bindings)
    constants = iter(None if None in constant.words else repr(constant.words) for constant in dispatch.constants)
    parameters = function.regions[0].blocks[0].arguments
    arguments = [next(bindings if parameter.type == _BINDING else constants, None) for parameter in parameters]
    effects = own_cache(function, f"effects of {arguments}", lambda: _effects_digest(function, arguments))
    return effects and digest(_shared_digest(export.executable), structure_of(declaration), effects)


def _effects_digest(function: Op, arguments: Sequence[str | None]) -> str | None:
    """Returns the digest of a kernel's stores. Each value is named by a digest of how it is computed."""
    values = dict(zip((parameter.name for parameter in function.regions[0].blocks[0].arguments), arguments))
    effects: list[str | None] = [structure_of(callee) for callee in with_symbols(function)[1:]]
    subspans = 0
    for op in function.body:
        text = op.anchor.chunk.expand(without_noise(op.source[op.name_span.start - op.start :].decode("latin-1")))
        results = list(result_types_by_group(op))
        if op.name == "util.assume.int":  # One op has the ranges of all constants, offsets among them.
            for number, operand in enumerate(_LOCAL_NAME.finditer(text)):
                values[f"{results[0]}#{number}"] = values.get(operand[0])
            values[results[0]] = values.get(f"{results[0]}#0")
            continue
        if op.name == _SUBSPAN:
            subspans += 1
            text = _OFFSET.sub(f"[{subspans}]", text, count=1)
        computed = _text_digest(text, values)
        values |= {name: computed and digest(computed, str(number)) for number, name in enumerate(results)}
        if not results or op.name in ("func.call", "util.call"):
            effects.append(computed)
    return None if None in effects else digest(*filter(None, effects))


def _text_digest(text: str, values: dict[str, str | None]) -> str | None:
    """Returns the digest of an op in which `values` stand for its operands, or None if one of those is unknown."""
    inner_names: dict[str, int] = {}
    operands: list[str | None] = []

    def renamed(token: re.Match[str]) -> str:
        name, result = token["name"], token["result"] or ""
        if name is None:
            return token[0]
        if token[0] in values:
            operands.append(values[token[0]])
            return "%"
        if name in values:
            operands.append(values[name])
            return f"%{result}"
        return f"%{inner_names.setdefault(name, len(inner_names))}{result}"

    pattern = " ".join(_LOCAL_NAME.sub(renamed, text).split())
    return None if None in operands else digest(pattern, *filter(None, operands))


def _shared_digest(executable: Op) -> str:
    return own_cache(executable, "shared digest", lambda: digest(*_shared_parts(executable)))


def _shared_parts(holder: Op) -> Iterator[str]:
    """Yields all of an executable but its exports and functions, such as the target of each variant."""
    for op in holder.children():
        if op.name in _KERNEL_HOLDERS:
            yield op.anchor.chunk.expand(" ".join(without_noise(op.own_text()).split()))
            yield from _shared_parts(op)
        elif op.name not in (*EXPORTS, *FUNCTIONS):
            yield structure_of(op)


def with_symbols(op: Op, function: Op | None = None) -> list[Op]:
    """Returns a function or an op of one, and the symbols beside that function which it leads to, in order of use."""
    siblings = op.anchor.chunk.symbols((function or op).parent)
    reached = [op]
    for user in reached:
        for reference in own_cache(user, "symbol references", lambda: _references_in(user)):
            symbol = siblings.get(symbol_path(reference)[0])
            if symbol is not None and symbol not in reached:
                reached.append(symbol)
    return reached


def _references_in(op: Op) -> list[str]:
    return _SYMBOL.findall(without_noise(op.source.decode("latin-1"))) if b"@" in op.source else []
