"""Merges executables into one. Their text moves as it is, but for names and ordinals."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.model.backends import matches
from dispatchlens_analyses.model.executables import EXECUTABLES, EXPORTS, VARIANT, target_names
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.rewrites.edits import Edit, applied, indentation, line_break, removal, text_of
from dispatchlens_grammar.names import global_references
from dispatchlens_grammar.ops.tokens import without_noise
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.patterns import quote, symbol_path, symbol_text

_ORDINAL = re.compile(rb"\bordinal(?:\(|\s*=\s*)(\d+)")
_ENDINGS = ("_end", ".end", "module_terminator")


@dataclass(eq=False)
class _Unit:
    """What is linked: a variant, or an executable that has none."""

    executable: Op
    holder: Op
    table: Op  # The module of its kernels.
    interfaces: dict[str, str] = field(default_factory=dict)
    renamed: dict[str, str] = field(default_factory=dict)
    folded: set[Op] = field(default_factory=set)


def _members(op: Op) -> list[Op]:
    return [each for each in op.body if not each.name.endswith(_ENDINGS)]


def _table_of(holder: Op) -> Op | None:
    table = next((op for op in holder.body if op.name == "builtin.module"), None)
    while table and len(inner := _members(table)) == 1 and inner[0].name.endswith(".module"):
        table = inner[0]
    return table


def _renaming(op: Op, name: str) -> Edit:
    start, end = op.symbol_span
    return Edit(start, end, (symbol_text(name) if text_of(op)[start] == ord("@") else quote(name)).encode())


def _redirected(ops: Iterable[Op], renamed: dict[str, str]) -> list[Edit]:
    edits = []
    for op in (inner for each in ops for inner in each.walk()) if renamed else ():
        for offset, text in global_references(op):
            if (
                text[0] == "@"
                and (path := symbol_path(text))[0] in renamed
                and not (op.symbol and offset == op.symbol_span[0])
            ):
                edits.append(Edit(offset, offset + len(text), symbol_text(renamed[path[0]], *path[1:]).encode()))
    return edits


def _content(op: Op, renamed: dict[str, str]) -> str:
    """Equal for symbols that differ at most in their own name, comments, locations and layout."""
    text = applied(text_of(op), [_renaming(op, "_"), *_redirected([op], renamed)], op.start, op.end).decode("latin-1")
    return op.anchor.chunk.expand(
        re.sub(r'("(?:[^"\\]|\\.)*")|\s+', lambda found: found[1] or " ", without_noise(text))
    )


def _with_comments(op: Op, before: Op | None, edits: Sequence[Edit]) -> bytes:
    """From the end of the line before it, so that the comments above an op come along."""
    assert op.parent
    text, start = text_of(op), before.end if before else op.parent.regions[0].start + 1
    line_end = text.find(b"\n", start, op.start)
    start = start if line_end < 0 else line_end - (text[line_end - 1] == ord("\r"))
    trailing = re.match(rb"[ \t]*//[^\r\n]*", text[op.end : op.end + 1000])
    moved = applied(
        text,
        [edit for edit in edits if op.start <= edit.start < op.end],
        start,
        op.end + (trailing.end() if trailing else 0),
    )
    return moved + line_break(op) * bool(trailing and line_end < 0)


def _moved(parent: Op, chosen: Sequence[Op], edits: Sequence[Edit]) -> bytes:
    previous = dict(zip(parent.body, [None, *parent.body]))
    return b"".join(_with_comments(op, previous[op], edits) for op in chosen)


def _insertion(parent: Op, after: Op | None, text: bytes) -> Edit:
    place = after.end if after else parent.regions[0].start + 1
    rest = re.match(rb"[ \t]*//[^\r\n]*", text_of(parent)[place : place + 1000])
    place += rest.end() if rest else 0
    return Edit(place, place, text)


def _is_public(op: Op) -> bool:
    head = op.own_text().partition("\x01")[0]
    return not re.search(
        r'^\s*"?(?:private|nested|internal)\b|sym_visibility\s*=\s*"(?:private|nested)"|^\s*\w+\s+private\b', head
    )


def _clash(name: str, first: Op, second: Op) -> ProgramError:
    return ProgramError(
        f"{symbol_text(name)} is public in two executables, at lines {first.line} and {second.line}", second, [first]
    )


def _settle_names(units: Sequence[_Unit]) -> None:
    """Public symbols keep their names. Private ones fold into an equal one, or take the first free suffix."""
    exports: dict[str, Op] = {}
    public: dict[str, Op] = {}
    for unit in units:
        for table, ops in (
            (exports, [op for op in unit.holder.body if op.name in EXPORTS]),
            (public, filter(_is_public, _members(unit.table))),
        ):
            for op in (each for each in ops if each.symbol and each.name != "iree_codegen.dispatch_config"):
                if (first := table.setdefault(op.symbol or "", op)) is not op:
                    if op.regions or op.name in EXPORTS or _content(first, {}) != _content(op, {}):
                        raise _clash(op.symbol or "", first, op)
                    unit.folded.add(op)  # Two declarations of one import.
    taken = {op.symbol for unit in units for op in _members(unit.table)}
    claimed, kept, suffixes = set(public), dict[tuple[str, str], str](), dict[str, int]()
    for unit in units:
        private = {op.symbol: op for op in _members(unit.table) if op.symbol and not _is_public(op)}

        def visit(name: str) -> None:
            """What a symbol uses is settled before it, since equal text may name unequal things."""
            if (op := private.pop(name, None)) is None:
                return
            for _, text in (found for inner in op.walk() for found in global_references(inner)):
                if text[0] == "@":
                    visit(symbol_path(text)[0])
            key = (name, _content(op, unit.renamed))
            if key in kept and "mutable" not in op.own_text():
                unit.folded.add(op)
            else:
                kept[key] = name
                while kept[key] in claimed or (kept[key] != name and kept[key] in taken):
                    suffixes[name] = suffixes.get(name, -1) + 1
                    kept[key] = f"{name}_{suffixes[name]}"
                claimed.add(kept[key])
            if kept[key] != name:
                unit.renamed[name] = kept[key]

        for name in list(private):
            visit(name)


def _merged(units: Sequence[_Unit]) -> list[Edit]:
    """Edits inside the first unit that bring the others into it."""
    _settle_names(units)
    first, own = units[0], list[Edit]()
    exports, members, ordinal = list[bytes](), list[bytes](), 0
    seen_extras = {_extra_key(op) for op in first.holder.body}
    for unit in units:
        kept = [op for op in _members(unit.table) if op not in unit.folded]
        edits = _redirected(kept, unit.renamed) + [
            _renaming(op, unit.renamed[op.symbol]) for op in kept if op.symbol and op.symbol in unit.renamed
        ]
        stated = [op for op in unit.holder.body if op.name in EXPORTS]
        edits += _redirected(stated, unit.interfaces)
        for op in stated:
            for offset, segment in op.own_segments():
                edits += [
                    Edit(offset + found.start(1), offset + found.end(1), b"%d" % ordinal)
                    for found in _ORDINAL.finditer(segment)
                ]
            ordinal += 1
        if unit is first:
            own = edits
            continue
        extras = [
            op
            for op in _members(unit.holder)
            if op.name not in (*EXPORTS, "builtin.module") and _extra_key(op) not in seen_extras
        ]
        seen_extras.update(map(_extra_key, extras))
        exports.append(_moved(unit.holder, stated + extras, edits))
        members.append(_moved(unit.table, kept, edits))
    last_export = next((op for op in reversed(first.holder.body) if op.name in EXPORTS), None)
    last_member = next(reversed(_members(first.table)), None)
    return [
        *own,
        _insertion(first.holder, last_export, b"".join(exports)),
        _insertion(first.table, last_member, b"".join(members)),
    ]


def _extra_key(op: Op) -> bytes:
    return b"" if op.name in (*EXPORTS, "builtin.module") else b" ".join(op.source.split())


def _units(program: Program, target: str) -> list[_Unit]:
    units = []
    for executable in (each for each in program.executables if each.parent is program.executables[0].parent):
        holders = (
            [op for op in executable.body if op.name == VARIANT]
            if executable.name == "hal.executable"
            else [executable]
        )
        for holder in holders:
            is_chosen = holder is executable or any(matches(target, name) for name in target_names(holder))
            if is_chosen and (table := _table_of(holder)) and executable.name != "hal.executable.source":
                units.append(_Unit(executable, holder, table))
    return [unit for unit in units if unit.executable.name == units[0].executable.name]


def _interfaces(units: Sequence[_Unit]) -> bytes:
    """The first releases declare bindings in interfaces beside the variants. Equal ones are shared."""
    shared: dict[str, str] = {}
    text = []
    for unit in units:
        for op in (each for each in unit.executable.body if each.name == "hal.interface" and each.symbol):
            if (content := _content(op, {})) not in shared:
                shared[content] = f"io_{len(shared)}"
                text.append(_moved(unit.executable, [op], [_renaming(op, shared[content])]))
            unit.interfaces[op.symbol or ""] = shared[content]
    return b"".join(text)


def link(program: Program, target: str = "*") -> list[Edit]:
    units = _units(program, target)
    executables = list(dict.fromkeys(unit.executable for unit in units))
    if len(executables) < 2:
        which = "" if target == "*" else f" with a variant that matches '{target}'"
        if not executables:
            raise ProgramError(f"there is no executable{which} to link")
        return []
    first, symbols = executables[0], program.chunk.symbols(executables[0].parent)
    stem = ((program.chunk.module and program.chunk.module.symbol) or "module") + "_linked"
    name = next(
        each for each in (stem, *(f"{stem}_{number}" for number in range(len(symbols) + 1))) if each not in symbols
    )

    groups: dict[tuple[str | None, str], list[_Unit]] = {}
    for unit in units:
        key = (unit.holder.symbol, unit.holder.anchor.chunk.expand(without_noise(unit.holder.own_text())).strip())
        groups.setdefault(key if unit.holder.name == VARIANT else (None, ""), []).append(unit)
    variant_names: dict[Op, str] = {}
    if units[0].holder is first:
        linked = applied(text_of(first), [_renaming(first, name), *_merged(units)], first.start, first.end)
    else:
        body = [_interfaces(units)]
        for number, ((symbol, _), group) in enumerate(groups.items()):
            new = f"{symbol}_{number}" if symbol in variant_names.values() else symbol or ""
            variant_names.update(dict.fromkeys((unit.holder for unit in group), new))
            body.append(
                _moved(group[0].executable, [group[0].holder], [_renaming(group[0].holder, new), *_merged(group)])
            )
        inside = Edit(first.regions[0].start + 1, _members(first)[-1].end, b"".join(body))
        linked = applied(text_of(first), [_renaming(first, name), inside], first.start, first.end)

    moved = {unit.holder for unit in units}
    emptied = {
        each
        for each in executables
        if all(op in moved or op.name == "hal.interface" for op in _members(each)) or each in moved
    }
    edits = [removal(unit.holder) for unit in units if unit.executable not in emptied]
    edits += [removal(each) for each in executables[1:] if each in emptied]
    edits.append(
        Edit(first.start, first.end, linked)
        if first in emptied
        else Edit(first.start, first.start, linked + line_break(first) + indentation(first))
    )
    return edits + _site_edits(program, units, name, emptied, variant_names)


def _site_edits(
    program: Program, units: Sequence[_Unit], name: str, emptied: set[Op], variant_names: dict[Op, str]
) -> list[Edit]:
    prefixes: dict[tuple[str | None, ...], tuple[str, ...]] = {(each.symbol,): (name,) for each in emptied}
    for unit in (each for each in units if each.holder in variant_names):
        prefixes[unit.executable.symbol, unit.holder.symbol] = name, variant_names[unit.holder]
    edits = []
    for op in (inner for member in program.declarations if member.name not in EXECUTABLES for inner in member.walk()):
        for offset, text in global_references(op):
            path = symbol_path(text) if text[0] == "@" else ()
            if prefix := prefixes.get(path[:2]) or prefixes.get(path[:1]):
                edits.append(Edit(offset, offset + len(text), symbol_text(*prefix, *path[len(prefix) :]).encode()))
    return edits
