"""New modules around copies of a program's executables.

Text here is Latin-1, a character for each byte, so that what is copied stays as it was.
"""

import math
import re
import textwrap
from collections.abc import Sequence

from dispatchlens_analyses.model.executables import VARIANT, Export
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.rewrites.devices import IMPLIED_DEVICE, device_globals, module_attributes, only_affinity
from dispatchlens_analyses.rewrites.edits import applied, indentation, line_start, removal, text_of
from dispatchlens_analyses.rewrites.hosting import device_for, hosted
from dispatchlens_analyses.rewrites.mlir_text import comment
from dispatchlens_grammar.tree import Chunk, Op
from dispatchlens_grammar.values.patterns import quote
from dispatchlens_grammar.values.scalars import scalar_bytes
from dispatchlens_grammar.values.types import is_float, require_shaped, storage_bits

_BARE_ATTRIBUTE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_$.]*")
_ALIAS_USE = re.compile(r"[#!][A-Za-z_][\w$-]*+(?![.<])")
_RESOURCE_USE = re.compile(r"dense_resource<([\w$.-]+)>")

# A constant whose data lies elsewhere or nowhere. The first releases elide one as `opaque<...>`.
_CONSTANT_WITHOUT_DATA = re.compile(
    r'(?:dense_resource<(?P<key>[\w$.-]+)>|opaque<"\w*", "0xDEADBEEF">) *: *(?P<type>tensor<(?:[^<>]|<\w+>)*>)'
)

# What the parser keeps in place of a long string: the offsets of its start and its end.
_BLOB_MARK = re.compile(r'"\x02:(\d+):(\d+)"')

_SYNTHETIC_CONSTANTS_NOTE = "The constants that were elided from its kernels hold synthetic values."


def standalone_module(program: Program, heading: Sequence[str], exports: Sequence[Export], host_code: str) -> bytes:
    """Returns a file that IREE can compile by itself, with `heading` as its opening comment.

    It holds the program's devices, the executables of the exports, the host code, and the aliases and resources that
    those use.
    """
    chunk = program.chunk
    members = [_copy_of(device) for device in device_globals(program)]
    if not members and not program.sites and (device := device_for(exports[0])):
        members.append(f"  util.global private @{IMPLIED_DEVICE} = {device} : !hal.device\n")
    members += _executable_copies(exports)
    members.append(textwrap.indent(host_code, "  "))
    module = f"{_module_opening(program)} {{\n{''.join(members)}}}\n"
    as_copied = _definitions_of_aliases(chunk, module) + module
    compilable = _with_synthetic_constants(chunk, as_copied)
    if compilable != as_copied:
        heading = [*heading, _SYNTHETIC_CONSTANTS_NOTE]
    text = comment(heading) + "\n" + compilable + _resources_section(chunk, compilable)
    return text.encode("latin-1")


def _copy_of(op: Op, left_out: Sequence[Op] = ()) -> str:
    """Returns the text of an op, indented as a member of a module, without some of the ops inside it."""
    removals = [removal(inner) for inner in left_out]
    text = applied(text_of(op), removals, line_start(op), op.end).decode("latin-1")
    margin = indentation(op).decode()
    lines = text.replace("\r\n", "\n").split("\n")
    return "".join(f"  {line.removeprefix(margin)}\n" for line in lines)


def _executable_copies(exports: Sequence[Export]) -> list[str]:
    """Returns a copy of the executable of each export, with only the variants that the exports are in."""
    needed_variants = {export.variant for export in exports}
    copies = []
    for executable in dict.fromkeys(export.executable for export in exports):
        other_variants = [op for op in executable.body if op.name == VARIANT and op not in needed_variants]
        copies.append(hosted(executable, _copy_of(executable, left_out=other_variants)))
    return copies


def _module_opening(program: Program) -> str:
    attributes = module_attributes(program)
    if affinity := only_affinity(program):
        # IREE chooses the default device early on, and crashes in a later phase if there is none.
        attributes.setdefault("stream.affinity.default", affinity)
    entries = [_attribute_entry(name, value) for name, value in attributes.items()]
    if not entries:
        return "module"
    return f"module attributes {{{', '.join(entries)}}}"


def _attribute_entry(name: str, value: str) -> str:
    key = name if _BARE_ATTRIBUTE_NAME.fullmatch(name) else quote(name)
    return f"{key} = {value}" if value else key


def _definitions_of_aliases(chunk: Chunk, text: str) -> str:
    """Returns the definitions of the aliases that a text uses, directly or through others, in their original order."""
    definitions: dict[Op, str] = {}
    unsearched = [text]
    while unsearched:
        for name in _ALIAS_USE.findall(unsearched.pop()):
            alias = chunk.aliases.get(name)
            if alias is not None and alias not in definitions:
                definitions[alias] = alias.source.decode("latin-1") + "\n"
                unsearched.append(definitions[alias])
    in_file_order = sorted(definitions, key=lambda alias: alias.start)
    return "".join(definitions[alias] for alias in in_file_order)


def _with_synthetic_constants(chunk: Chunk, text: str) -> str:
    """Gives values to the constants that were elided, because IREE compiles none without."""

    def replacement(constant: re.Match[str]) -> str:
        if constant["key"] in chunk.resources:
            return constant[0]
        tensor_type = constant["type"]
        return f"dense<{_synthetic_elements(tensor_type)}> : {tensor_type}"

    return _CONSTANT_WITHOUT_DATA.sub(replacement, text)


def _synthetic_elements(tensor_type: str) -> str:
    """Returns what goes inside `dense<...>`. Two values alternate, since IREE would fold a splat and save the loads."""
    shaped = require_shaped(tensor_type)
    scalar_type = shaped.element.removeprefix("complex<").removesuffix(">")
    if scalar_type == "i1":
        return "true"
    if storage_bits(scalar_type) < 8:
        return "1.0" if is_float(scalar_type) else "1"
    values = (0.5, 1.0) if is_float(scalar_type) else (0, 1)
    pattern = b"".join(scalar_bytes(value, scalar_type) for value in values)
    byte_count = math.prod(size or 0 for size in shaped.shape) * storage_bits(shaped.element) // 8
    repeated = pattern * (byte_count // len(pattern) + 1)
    return f'"0x{repeated[:byte_count].hex().upper()}"'


def _resources_section(chunk: Chunk, text: str) -> str:
    """Returns a section with the resources that a text uses, or nothing if it uses none."""
    keys = [key for key in dict.fromkeys(_RESOURCE_USE.findall(text)) if key in chunk.resources]
    if not keys:
        return ""
    entries = ",\n".join(f"      {key}: {_resource_string(chunk, key)}" for key in keys)
    return "{-#\n  dialect_resources: {\n    builtin: {\n" + entries + "\n    }\n  }\n#-}\n"


def _resource_string(chunk: Chunk, key: str) -> str:
    string, section = chunk.resources[key]
    mark = _BLOB_MARK.fullmatch(string)
    if mark is None:
        return string
    start, end = map(int, mark.groups())
    return section.scan.text[start:end].decode("latin-1")
