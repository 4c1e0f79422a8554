"""The figures of generated code in words."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from dispatchlens.wording.columns import aligned
from dispatchlens.wording.phrases import dotted, export_name
from dispatchlens_analyses.statistics.generated_code import CodegenFigures, CompiledExecutable
from dispatchlens_analyses.statistics.whole_program import Statistics
from dispatchlens_analyses.units import byte_size, counted, duration
from dispatchlens_grammar.positions import Line, cited

_LINES_NAMED = 3


def _sizes(sizes: Sequence[int]) -> str:
    return "x".join(map(str, sizes))


_PHRASES: dict[str, Callable[[Any], str]] = {
    "tile_sizes": lambda levels: ", ".join(f"{level} {_sizes(sizes)}" for level, sizes in levels.items()),
    "workgroup_size": lambda sizes: f"workgroups of {_sizes(sizes)}",
    "subgroup_size": lambda size: f"subgroups of {size}",
    "vector_width": lambda lanes: f"vectors of {lanes}" if lanes > 1 else "not vectorised",
    "shared_memory_bytes": lambda size: f"{byte_size(size)} of shared memory",
    "stack_bytes": lambda size: f"{byte_size(size)} of stack",
    "registers": lambda count: counted(count, "register"),
    "spills": lambda count: counted(count, "spill"),
}


def figure_phrase(name: str, value: object) -> str | None:
    """Returns a field of `CodegenFigures` such that it needs no heading."""
    return None if value is None else _PHRASES.get(name, str)(value)


def figure_lines(figures: CodegenFigures) -> Iterator[str]:
    """Yields a few lines with all that is known of one kernel's code."""

    def phrases(*names: str) -> str:
        return dotted(*(figure_phrase(name, getattr(figures, name)) for name in names))

    threads = ("workgroup_size", "subgroup_size") if figures.workgroup_size != [1, 1, 1] else ()
    yield from filter(
        None,
        (
            phrases("target", "pipeline", *threads, "matrix_instruction"),
            figures.tile_sizes and f"tiles: {phrases('tile_sizes')}",
            phrases("vector_width", "registers", "spills", "shared_memory_bytes", "stack_bytes"),
            figures.failure and f"no code: {figures.failure}",
        ),
    )
    names_by_reason = defaultdict(list)
    for name, reason in figures.unknown.items():
        names_by_reason[reason].append(name.removesuffix("_bytes").replace("_", " "))
    for reason, names in names_by_reason.items():
        yield f"not known ({', '.join(names)}): {reason}"


def codegen_lines(statistics: Statistics, executables: Sequence[CompiledExecutable]) -> Iterator[str]:
    """Yields the figures of each kernel under the lines of its sites, and then the compile times."""
    described = statistics.dispatches or statistics.exports
    lines_by_kernel: dict[tuple[str, ...], list[Line]] = defaultdict(list)
    for each in described:
        if each.codegen:
            lines_by_kernel[export_name(each.symbol), *figure_lines(each.codegen)].append(each.line)
    yield "Generated code"
    for (name, *figures), lines in lines_by_kernel.items():
        more = f" and {len(lines) - _LINES_NAMED} more" if len(lines) > _LINES_NAMED else ""
        yield f"  {name}, at {cited(*lines[:_LINES_NAMED])}{more}"
        yield from (f"    {line}" for line in figures)
    if not executables:
        return
    slowest_first = sorted(executables, key=lambda each: -(each.compile_ns or 0))
    total = sum(each.compile_ns or 0 for each in executables)
    yield ""
    yield "Compile times, from one run of iree-compile on each executable" + (
        f": {duration(total)} in sum" if total else ""
    )
    yield from aligned(
        [("failed" if each.failure else duration(each.compile_ns), each.symbol) for each in slowest_first]
    )
    yield from (f"warning: @{each.symbol}: {warning}" for each in executables for warning in each.warnings)
