"""What it takes to repeat one pass: the kernel in its executable, and the command for `iree-opt`."""

import re
import shlex
import textwrap
from collections.abc import Sequence

from dispatchlens_analyses.model.dump_headers import DumpHeader
from dispatchlens_analyses.model.executables import VARIANT, Export
from dispatchlens_analyses.model.kernel_histories import Version, expanded
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.protocol.bisections import BEFORE_NAME

_NESTING = ("builtin.module", "hal.executable", VARIANT, "builtin.module", "func.func")
_INNER_MODULE = 3
# A header prints these for options that have no spelling, and `iree-opt` does not read them back.
_UNREADABLE_OPTION = re.compile(r"[\w-]+=(?:opaque|unknown)?(?=[ }])")


def module_text(version: Version, first: Export) -> bytes:
    """Returns a module with one version of a kernel, in as much of its executable as the log has."""
    export = version.export
    parts = sorted(dict.fromkeys(export.dumped_parts), key=lambda op: op.start)
    members = {(op.name, op.symbol or op.start): op for op in parts}
    text = "\n".join(map(_without_margin, members.values()))
    variant = export.variant or first.variant
    if variant and export.op:
        inner = _block("builtin.module", text)
        text = _block(_opening(variant), f"{_without_margin(export.op)}\n{inner}")
        text = _block(_opening(variant.parent) if variant.parent else "hal.executable @executable", text)
    return f"{_block('module', text)}\n".encode("latin-1")


def pass_command(header: DumpHeader, version: Version, first: Export) -> str | None:
    """Returns the command that runs the pass of a dump on the module of the version before it."""
    anchors = _NESTING[: _depth_of_pass(header, version) + 1]
    if not (version.export.variant or first.variant):
        anchors = ("builtin.module", *anchors[_INNER_MODULE + 1 :])
    return command_for(header, anchors)


def command_for(header: DumpHeader, anchors: Sequence[str]) -> str | None:
    """Returns the command that runs a pass on the innermost of some nested ops, if its header says enough."""
    if not header.is_argument:
        return None
    options = " ".join(_UNREADABLE_OPTION.sub("", header.options).strip("{}").split())
    pipeline = f"{header.name}{{{options}}}" if options else header.name
    for anchor in reversed(anchors):
        pipeline = f"{anchor}({pipeline})"
    return shlex.join(["iree-opt", f"--pass-pipeline={pipeline}", BEFORE_NAME])


def _depth_of_pass(header: DumpHeader, version: Version) -> int:
    """Returns which of `_NESTING` a pass ran on. Without module scope, that is what its dump shows."""
    dump = version.dump
    shown = dump.module or next(op for op in dump.ops if op.name in _NESTING)
    name = header.op or shown.name
    if name != "builtin.module":
        return _NESTING.index(name) if name in _NESTING else len(_NESTING) - 1
    is_inner = not shown.holds_any((VARIANT,)) or (header.op and not header.name.startswith("iree-hal-"))
    return _INNER_MODULE if is_inner else 0


def _opening(op: Op) -> str:
    head = op.anchor.chunk.document.text[op.start : op.regions[-1].start].decode("latin-1")
    return op.anchor.chunk.expand(head).rstrip("{ ")


def _without_margin(op: Op) -> str:
    first_line, _, rest = expanded(op).partition("\n")
    return f"{first_line}\n{textwrap.dedent(rest)}".rstrip()


def _block(opening: str, body: str) -> str:
    return f"{opening} {{\n{textwrap.indent(body, '  ')}\n}}"
