"""New modules around copies of executables, in the syntax of the release that printed them.

Text here is Latin-1, a character for each byte, so that what is copied stays as it was.
"""

import hashlib
import math
import re
import shlex
import textwrap
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dispatchlens_analyses.model.executables import VARIANT, Export
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.rewrites.edits import applied, indentation, line_start, removal, spelled_name, text_of
from dispatchlens_analyses.symbolic.sizes import Scalar
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.constants import scalar_bytes
from dispatchlens_grammar.values.patterns import quote
from dispatchlens_grammar.values.types import is_float, require_shaped, storage_bits

_ALIAS = re.compile(r"[#!][A-Za-z_][\w$-]*+(?![.<])")
_RESOURCE = re.compile(r"dense_resource<([\w$.-]+)>")
_MAYBE_ELIDED = re.compile(r'(?:dense_resource<([\w$.-]+)>|opaque<"\w*", "0xDEADBEEF">) *: *(tensor<(?:[^<>]|<\w+>)*>)')
_MADE_UP = "The constants that were elided from its kernels hold synthetic values."
_NAME_LIMIT = 120


class Spelling(NamedTuple):
    function: str
    ending: str
    initializer_ending: str


def spelling_of(program: Program) -> Spelling:
    named = next((op for op in program.functions if op.name != "util.initializer"), None)
    word = spelled_name(named) if named else "util.func"
    return (
        Spelling(word, "util.return", "util.return")
        if word == "util.func"
        else Spelling(word, "return", "util.initializer.return")
    )


def safe_name(name: str) -> str:
    """For a file or a symbol. One that had to change gets a hash, so that different names stay different."""
    plain = re.sub(r"[^A-Za-z0-9_]+", "_", name.replace("$", "_"))
    if plain == name.replace("$", "_") and len(plain) <= _NAME_LIMIT and not plain[:1].isdigit():
        return plain
    stem = plain[: _NAME_LIMIT - 10].lstrip("_0123456789") or "x"
    return f"{stem}_{hashlib.blake2b(name.encode(), digest_size=4).hexdigest()}"


def comment(lines: Iterable[str]) -> str:
    shown = ("".join(char if char.isprintable() else " " for char in line) for line in lines)
    return "".join(f"// {line}".rstrip() + "\n" for line in shown).encode().decode("latin-1")


def command_line(*words: str) -> str:
    return "  " + shlex.join(words)


def compile_flags(program: Program) -> list[str]:
    """IREE must be told where to resume, or it drops the scheduled dispatches without a word."""
    phase = {"stream-tensor": "flow", "stream-async": "flow"}.get(program.phase, program.phase)
    flags = [f"--compile-from={phase}"] if phase != "input" else []
    has_targets = device_globals(program) or "hal.device.targets" in module_attributes(program)
    return flags if has_targets else [*flags, "--iree-hal-target-backends=llvm-cpu"]


def module_attributes(program: Program) -> dict[str, str]:
    view = program.chunk.module and program.chunk.module.view_or_none
    return {name: value for name, value in view.attributes.items() if name != "sym_name"} if view else {}


def device_globals(program: Program) -> list[Op]:
    views = ((op, op.view_or_none) for op in program.globals)
    return [op for op, view in views if view and (view.attribute("initial_value") or "").startswith("#hal.device.")]


def affinity_of(op: Op) -> str | None:
    views = (each.view_or_none for each in (op, *op.ancestors()))
    stated = (
        view.attribute(name)
        for view in views
        if view
        for name in ("affinity", "stream.affinity", "stream.affinity.default")
    )
    return next(filter(None, stated), None)


def copied(op: Op, dropped: Sequence[Op] = ()) -> str:
    text = applied(text_of(op), map(removal, dropped), line_start(op), op.end).decode("latin-1").replace("\r\n", "\n")
    margin = indentation(op).decode()
    return "\n".join("  " + line.removeprefix(margin) for line in text.split("\n")) + "\n"


def standalone_module(program: Program, heading: Sequence[str], exports: Sequence[Export], host_code: str) -> bytes:
    """Holds the device globals, the variants of the exports, the host code, and the aliases that all these use."""
    parts = [copied(op) for op in device_globals(program)]
    for executable in dict.fromkeys(export.executable for export in exports):
        kept = {export.variant for export in exports}
        parts.append(copied(executable, [op for op in executable.body if op.name == VARIANT and op not in kept]))
    entries = ", ".join(
        f"{name if re.fullmatch(r'[A-Za-z_][A-Za-z0-9_$.]*', name) else quote(name)}{f' = {value}' if value else ''}"
        for name, value in module_attributes(program).items()
    )
    opening = f"module attributes {{{entries}}}" if entries else "module"
    body = f"{opening} {{\n{''.join(parts)}{textwrap.indent(host_code, '  ')}}}\n"
    chunk, used, pending = program.chunk, dict[Op, str](), [body]
    while pending:
        for alias in (chunk.aliases[name] for name in _ALIAS.findall(pending.pop()) if name in chunk.aliases):
            if alias not in used:
                used[alias] = alias.source.decode("latin-1") + "\n"
                pending.append(used[alias])
    text = "".join(used[alias] for alias in sorted(used, key=lambda op: op.start)) + body
    whole = _MAYBE_ELIDED.sub(lambda found: found[0] if found[1] in chunk.resources else _stand_in(found[2]), text)
    text = comment([*heading, *([_MADE_UP] if whole != text else [])]) + "\n" + whole
    blobs = [
        f"      {key}: {_resource_text(*chunk.resources[key])}"
        for key in dict.fromkeys(_RESOURCE.findall(text))
        if key in chunk.resources
    ]
    if blobs:
        text += "{-#\n  dialect_resources: {\n    builtin: {\n" + ",\n".join(blobs) + "\n    }\n  }\n#-}\n"
    return text.encode("latin-1")


def _stand_in(kind: str) -> str:
    """IREE compiles no elided constant. The values differ, since it would fold a splat and save the loads."""
    shaped = require_shaped(kind)
    element = shaped.element.removeprefix("complex<").removesuffix(">")
    if storage_bits(element) < 8 or element == "i1":
        return f"dense<{'1.0' if is_float(element) else 'true' if element == 'i1' else '1'}> : {kind}"
    pair = b"".join(scalar_bytes(value, element) for value in ((0.5, 1.0) if is_float(element) else (0, 1)))
    size = math.prod(each or 0 for each in shaped.shape) * storage_bits(shaped.element) // 8
    return f'dense<"0x{(pair * (size // len(pair) + 1))[:size].hex().upper()}"> : {kind}'


def _resource_text(string: str, section: Op) -> str:
    mark = re.fullmatch(r'"\x02:(\d+):(\d+)"', string)
    return section.scan.text[int(mark[1]) : int(mark[2])].decode("latin-1") if mark else string


class Constants:
    """Names the numbers that a function uses, and defines each once."""

    def __init__(self) -> None:
        self._lines: dict[str, str] = {}

    def __call__(self, value: Scalar, kind: str = "index") -> str:
        assert isinstance(value, int | float)
        literal = "0x" + scalar_bytes(value, kind)[::-1].hex().upper() if is_float(kind) else str(value)
        name = f"%c{literal}" if kind == "index" else f"%c{literal}_{kind}"
        self._lines[name] = f"{name} = arith.constant {literal} : {kind}"
        return name

    @property
    def lines(self) -> list[str]:
        return list(self._lines.values())


def block(opening: str, lines: Iterable[str], closing: str = "") -> str:
    return (
        f"{opening} {{\n"
        + "".join(textwrap.indent(line, "" if line.startswith("^") else "  ") + "\n" for line in lines)
        + f"}}{closing}"
    )
