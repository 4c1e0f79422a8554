"""The result that says which benchmarks were written."""

from msgspec import Struct

from dispatchlens_grammar.positions import Line


class BenchmarkEntry(Struct, frozen=True, kw_only=True):
    """A benchmark function that was written."""

    file: str
    """The file that holds it, relative to the output folder."""
    function: str
    """The function's name."""
    symbol: str
    """The reference to the export, as the first of its sites writes it."""
    lines: list[Line]
    """The lines of the sites that dispatch the export in this way."""
    workload: list[int]
    """The workload operands."""
    constants: list[int | None]
    """The push constants, as 32-bit words."""
    buffer_bytes: int
    """The size of the buffer that holds all of its bindings."""


class SkippedSite(Struct, frozen=True, kw_only=True):
    """A site that got no benchmark."""

    line: Line
    """The line on which the site starts."""
    symbol: str
    """The reference to the export, as the site writes it."""
    reason: str
    """Why it got none."""


class BenchmarkListing(Struct, frozen=True, kw_only=True):
    """The benchmarks that were written for a program."""

    benchmarks: list[BenchmarkEntry]
    """Each benchmark function."""
    skipped: list[SkippedSite]
    """The sites that got no benchmark."""
