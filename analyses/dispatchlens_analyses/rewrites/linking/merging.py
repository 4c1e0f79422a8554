"""Brings the exports and kernels of several units into the first of them."""

import re
from collections.abc import Iterator, Sequence

from dispatchlens_analyses.rewrites.edits import Edit
from dispatchlens_analyses.rewrites.linking.moving import insertion_after, moved_text
from dispatchlens_analyses.rewrites.linking.references import redirections, renaming
from dispatchlens_analyses.rewrites.linking.symbols import content_of, settle_names
from dispatchlens_analyses.rewrites.linking.units import Unit, members_of
from dispatchlens_grammar.tree import Op

# The custom form writes `ordinal(0)`, and the generic form and the first releases write `ordinal = 0`.
_ORDINAL = re.compile(rb"\bordinal(?:\(|\s*=\s*)(\d+)")


def merging_edits(units: Sequence[Unit]) -> list[Edit]:
    """Returns the edits, all inside the first unit's holder, after which it has the contents of all units."""
    settle_names(units)
    first, *others = units
    first_edits = _edits_within(first, first_ordinal=0)
    next_ordinal = len(first.exports)
    seen_extras = {_without_layout(op) for op in first.extras}
    moved_exports = []
    moved_members = []
    for unit in others:
        edits = _edits_within(unit, next_ordinal)
        next_ordinal += len(unit.exports)
        unseen_extras = [op for op in unit.extras if _without_layout(op) not in seen_extras]
        seen_extras.update(_without_layout(op) for op in unseen_extras)
        moved_exports.append(moved_text(unit.holder, unit.exports + unseen_extras, edits))
        moved_members.append(moved_text(unit.module, _kept_members(unit), edits))
    return [
        *first_edits,
        insertion_after(first.holder, first.exports, b"".join(moved_exports)),
        insertion_after(first.module, members_of(first.module), b"".join(moved_members)),
    ]


def share_interfaces(units: Sequence[Unit]) -> bytes:
    """Returns one copy of each distinct `hal.interface`, and notes in the units what theirs are then called.

    The first releases declare a kernel's bindings in such an op, beside the variants.
    """
    names_by_content: dict[str, str] = {}
    copies = []
    for unit in units:
        for op in unit.executable.body:
            if op.name != "hal.interface" or not op.symbol:
                continue
            content = content_of(op)
            if content not in names_by_content:
                name = f"io_{len(names_by_content)}"
                names_by_content[content] = name
                copies.append(moved_text(unit.executable, [op], [renaming(op, name)]))
            unit.interfaces[op.symbol] = names_by_content[content]
    return b"".join(copies)


def _kept_members(unit: Unit) -> list[Op]:
    return [op for op in members_of(unit.module) if op not in unit.folded]


def _edits_within(unit: Unit, first_ordinal: int) -> list[Edit]:
    """Returns the edits that give a unit's symbols their settled names, and number its exports."""
    members = _kept_members(unit)
    edits = redirections(members, unit.renamed)
    edits += [renaming(op, unit.renamed[op.symbol]) for op in members if op.symbol and op.symbol in unit.renamed]
    edits += redirections(unit.exports, unit.interfaces)
    for ordinal, export in enumerate(unit.exports, first_ordinal):
        edits += _renumbering(export, ordinal)
    return edits


def _renumbering(export: Op, ordinal: int) -> Iterator[Edit]:
    for offset, segment in export.own_segments():
        for match in _ORDINAL.finditer(segment):
            yield Edit(offset + match.start(1), offset + match.end(1), str(ordinal).encode())


def _without_layout(op: Op) -> bytes:
    return b" ".join(op.source.split())
