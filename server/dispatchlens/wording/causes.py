"""Why two programs differ, in words."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from dispatchlens.comparing.causes import Causes, ChangedGroup, FigureChange, KernelChange
from dispatchlens.wording.columns import aligned
from dispatchlens.wording.generated_code import figure_phrase
from dispatchlens.wording.phrases import export_name
from dispatchlens_analyses.units import byte_size, counted, duration, flop_count

_GROUPS_SHOWN = 8
_KERNELS_SHOWN = 5
_COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "sites": ("sites", str),
    "flops": ("work", flop_count),
    "bytes": ("traffic", byte_size),
    "alone_ns": ("time alone", duration),
}


def cause_lines(causes: Causes, is_complete: bool) -> Iterator[str]:
    """Yields a paragraph for each sort of cause. Unless `is_complete`, long lists are cut short."""
    for title, groups in (
        ("What differs in a call, by kind", causes.by_kind),
        ("The same by layer", causes.by_layer),
        ("What differs at load", causes.at_load),
    ):
        if groups:
            shown = groups if is_complete else groups[:_GROUPS_SHOWN]
            yield from (f"{title}:", *_group_table(shown), *_more(len(groups) - len(shown)), "")
    if causes.memory:
        parts = (
            f"{name.replace('_', ' ')} {byte_size(change.before)} → {byte_size(change.after)}"
            for name, change in causes.memory.items()
        )
        yield from (f"Memory: {', '.join(parts)}", "")
    if causes.kernels:
        kernels = causes.kernels if is_complete else causes.kernels[:_KERNELS_SHOWN]
        yield "Changed kernels:"
        yield from (line for kernel in kernels for line in _kernel_lines(kernel))
        yield from (*_more(len(causes.kernels) - len(kernels)), "")


def _more(count: int) -> list[str]:
    return [f"  and {count} more (--all lists them)"] if count else []


def _group_table(groups: Sequence[ChangedGroup]) -> list[str]:
    def cell(group: ChangedGroup, name: str) -> str:
        _, in_unit = _COLUMNS[name]
        sides = (group.before, group.after)
        before, after = (in_unit(getattr(side, name)) if side.sites or name != "alone_ns" else "-" for side in sides)
        return before if before == after else f"{before} → {after}"

    is_timed = any(group.before.alone_ns or group.after.alone_ns for group in groups)
    names = [name for name in _COLUMNS if is_timed or name != "alone_ns"]
    rows = [(group.name, *(cell(group, name) for name in names)) for group in groups]
    return aligned([("", *(_COLUMNS[name][0] for name in names)), *rows])


def _kernel_lines(kernel: KernelChange) -> Iterator[str]:
    names = dict.fromkeys(map(export_name, (kernel.before, kernel.after)))
    alike = f" ({counted(kernel.sites, 'site')})" if kernel.sites > 1 else ""
    yield f"  {' → '.join(names)}{alike}"
    for sign, ops in (("-", kernel.removed), ("+", kernel.added)):
        if ops:
            yield f"    {sign} " + "; ".join(
                op if count == 1 else f"{op} ×{count}" for op, count in Counter(ops).items()
            )
    for name, change in kernel.codegen.items():
        yield f"    generated: {_figure_change(name, change)}"


def _figure_change(name: str, change: FigureChange) -> str:
    missing = "it compiles" if name == "failure" else f"no {name.removesuffix('_bytes').replace('_', ' ')}"
    values = (change.before, change.after)
    if all(isinstance(value, dict) for value in values):  # Of tile sizes, only the levels that differ are shown.
        values = (_unlike(*values), _unlike(*values[::-1]))
    return " → ".join(figure_phrase(name, value) or missing for value in values)


def _unlike(levels: dict[str, list[int]], others: dict[str, list[int]]) -> dict[str, list[int]]:
    return {level: sizes for level, sizes in levels.items() if others.get(level) != sizes}
