"""The strategy that IREE has chosen for a kernel: its `translation_info` and the `lowering_config` of its ops."""

import re
from typing import NamedTuple

from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.patterns import split_list

_ATTRIBUTE = re.compile(r"#\w+\.(translation_info|lowering_config)(?=<)")
_BRACKET = re.compile(r"->|[<>]")
_PIPELINE = re.compile(r"(?:pipeline = )?(?:#\w+\.(?:\w*pipeline<)?)?(\w+)")
_MATRIX_KIND = re.compile(r"(?:mma_kind|kind) = #[\w.]+<(?:intrinsic = *)?([A-Za-z]\w+)[>,]")
_NUMBER = re.compile(r"\d+")
_SIZE_LIST = re.compile(r"\[[\d\s,\[\]]*\]")
_NO_TILE_SIZES = re.compile(r"promot|basis|padding|_dims|interchange")
_OUTERMOST_LEVELS = {"distribution", "workgroup", "level 0"}


class Configuration(NamedTuple):
    """What a configured kernel states. Each field is None if it states nothing of the kind."""

    pipeline: str | None
    tile_sizes: dict[str, list[int]] | None
    """Those of the op that is distributed among the workgroups, by the level of tiling."""
    matrix_kind: str | None


def configuration_of(kernel: Op) -> Configuration:
    texts = [op.anchor.chunk.expand(op.own_text()) for op in kernel.walk()]
    translations = _bodies(kernel.anchor.chunk.expand(kernel.own_text()), "translation_info")
    pipeline = _PIPELINE.match(translations[0]) if translations else None
    # An attention has the configurations of its two products before its own.
    tilings = [_tile_sizes(body) for text in texts for body in _bodies(text, "lowering_config")[-1:]]
    root = max(reversed(tilings), key=lambda levels: not _OUTERMOST_LEVELS.isdisjoint(levels), default=None)
    kinds = dict.fromkeys(kind for text in texts if "#iree_" in text for kind in _MATRIX_KIND.findall(text))
    return Configuration(pipeline[1] if pipeline else None, root or None, ", ".join(kinds) or None)


def settings_of(op: Op) -> list[str]:
    """Returns each entry of the configurations on one op, such as `workgroup = [64, 64, 0]`."""
    text = op.anchor.chunk.expand(op.own_text())
    bodies = (*_bodies(text, "translation_info"), *_bodies(text, "lowering_config"))
    # Some entries of a `translation_info` have no comma between them.
    entries = (entry for body in bodies for entry in _entries(body))
    return [part for entry in entries for part in re.split(r" (?=(?:work|sub)group_size = )", entry)]


def _bodies(text: str, name: str) -> list[str]:
    """Returns what is between the angle brackets of each attribute of a name."""
    bodies = []
    for attribute in _ATTRIBUTE.finditer(text):
        depth = 0
        for bracket in _BRACKET.finditer(text, attribute.end()) if attribute[1] == name else ():
            depth += {"<": 1, ">": -1}.get(bracket[0], 0)
            if depth == 0:
                bodies.append(text[attribute.end() + 1 : bracket.start()])
                break
    return bodies


def _entries(body: str) -> list[str]:
    items = (item.strip() for item in split_list(body))
    return [entry for item in items for entry in (_entries(item[1:-1]) if item.startswith("{") else [item])]


def _tile_sizes(body: str) -> dict[str, list[int]]:
    levels: dict[str, str] = {}
    for entry in _entries(body):
        name, _, value = (part.strip() for part in entry.partition("="))
        if name == "tile_sizes":
            levels |= {f"level {number}": sizes for number, sizes in enumerate(split_list(value[1:-1]))}
        elif _SIZE_LIST.fullmatch(value) and not _NO_TILE_SIZES.search(name):
            levels[name] = value
    return {name: list(map(int, _NUMBER.findall(sizes))) for name, sizes in levels.items()}
