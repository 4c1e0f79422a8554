"""Replaces executables with the one that merges them, and points their sites at it."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.model.executables import EXECUTABLES
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.rewrites.devices import module_name
from dispatchlens_analyses.rewrites.edits import Edit, applied, indentation, insertion, line_break, removal, text_of
from dispatchlens_analyses.rewrites.linking.merging import merging_edits, share_interfaces
from dispatchlens_analyses.rewrites.linking.moving import body_start, moved_text
from dispatchlens_analyses.rewrites.linking.references import references_in, renaming
from dispatchlens_analyses.rewrites.linking.units import Unit, linkable_units, members_of
from dispatchlens_grammar.ops.tokens import without_noise
from dispatchlens_grammar.tree import Op

# Maps the first parts of a reference, an executable and perhaps a variant, to what takes their place.
_Prefixes = Mapping[tuple[str | None, ...], tuple[str, ...]]


class _LinkedVariant(NamedTuple):
    """A variant of the linked executable, and the variants for the same target that it merges."""

    name: str
    units: list[Unit]


def link(program: Program, target: str = "*") -> list[Edit]:
    """Returns the edits that merge all executables, or only their variants that match the glob `target`.

    There are no edits for a single executable. Raises `ProgramError` if there is none, or if public symbols clash.
    """
    units = linkable_units(program, target)
    executables = list(dict.fromkeys(unit.executable for unit in units))
    if not executables:
        restriction = "" if target == "*" else f" with a variant that matches '{target}'"
        raise ProgramError(f"there is no executable{restriction} to link")
    if len(executables) == 1:
        return []

    first = executables[0]
    name = _linked_name(program, first)
    has_variants = units[0].holder is not first
    variants = _linked_variants(units) if has_variants else []
    body_edits = [_body_of_variants(first, units, variants)] if has_variants else merging_edits(units)
    linked_text = applied(text_of(first), [renaming(first, name), *body_edits], first.start, first.end)

    emptied = _emptied_executables(executables, units)
    edits = [removal(unit.holder) for unit in units if unit.executable not in emptied]
    edits += [removal(executable) for executable in executables[1:] if executable in emptied]
    if first in emptied:
        edits.append(Edit(first.start, first.end, linked_text))
    else:
        edits.append(insertion(first.start, linked_text + line_break(first) + indentation(first)))
    return edits + _site_edits(program, _reference_prefixes(name, emptied, variants))


def _linked_name(program: Program, first: Op) -> str:
    """Returns `MODULE_linked`, with a number if a symbol beside the executables has that name already."""
    taken = program.chunk.symbols(first.parent)
    stem = f"{module_name(program)}_linked"
    if stem not in taken:
        return stem
    numbered = (f"{stem}_{number}" for number in itertools.count())
    return next(name for name in numbered if name not in taken)


def _linked_variants(units: Sequence[Unit]) -> list[_LinkedVariant]:
    """Groups the variants that agree in their name and their attributes, which include the target."""
    groups: dict[tuple[str, str], list[Unit]] = {}
    for unit in units:
        variant = unit.holder
        attributes = variant.anchor.chunk.expand(without_noise(variant.own_text())).strip()
        groups.setdefault((variant.symbol or "", attributes), []).append(unit)
    variants: list[_LinkedVariant] = []
    for number, ((symbol, _), group) in enumerate(groups.items()):
        is_taken = any(variant.name == symbol for variant in variants)
        variants.append(_LinkedVariant(f"{symbol}_{number}" if is_taken else symbol, group))
    return variants


def _body_of_variants(first: Op, units: Sequence[Unit], variants: Sequence[_LinkedVariant]) -> Edit:
    """Returns the edit that replaces the members of the first executable with the linked variants."""
    parts = [share_interfaces(units)]
    for variant in variants:
        leader = variant.units[0]
        edits = [renaming(leader.holder, variant.name), *merging_edits(variant.units)]
        parts.append(moved_text(leader.executable, [leader.holder], edits))
    return Edit(body_start(first), members_of(first)[-1].end, b"".join(parts))


def _emptied_executables(executables: Sequence[Op], units: Sequence[Unit]) -> set[Op]:
    """Returns the executables of which nothing is left once the units have moved."""
    moved = {unit.holder for unit in units}

    def is_emptied(executable: Op) -> bool:
        if executable in moved:
            return True
        return all(member in moved or member.name == "hal.interface" for member in members_of(executable))

    return {executable for executable in executables if is_emptied(executable)}


def _reference_prefixes(name: str, emptied: Collection[Op], variants: Sequence[_LinkedVariant]) -> _Prefixes:
    prefixes: dict[tuple[str | None, ...], tuple[str, ...]] = {}
    for executable in emptied:
        prefixes[(executable.symbol,)] = (name,)
    for variant in variants:
        for unit in variant.units:
            prefixes[(unit.executable.symbol, unit.holder.symbol)] = (name, variant.name)
    return prefixes


def _site_edits(program: Program, prefixes: _Prefixes) -> list[Edit]:
    """Returns the edits that make the host code refer to the linked executable."""
    host_code = (op for op in program.declarations if op.name not in EXECUTABLES)
    edits = []
    for reference in references_in(host_code):
        prefix = prefixes.get(reference.path[:2]) or prefixes.get(reference.path[:1])
        if prefix:
            edits.append(reference.with_prefix(prefix))
    return edits
