"""The records of a capture, added up for each site."""

from dataclasses import dataclass

from msgspec import Struct, structs

from dispatchlens_analyses.captures.records import (
    AccessRecord,
    LoadRecord,
    Record,
    StoreRecord,
    ValueRecord,
    WorkgroupRecord,
)
from dispatchlens_analyses.captures.ring import Capture
from dispatchlens_grammar.positions import Line


class CapturedSite(Struct, frozen=True, kw_only=True):
    """What a capture holds about one site. No count is known for a site whose records a wrap may have erased."""

    id: int
    """The site's position in the capture's table."""
    export: str
    """The name of the function that it dispatches."""
    line: Line | None = None
    """The site's line, if the program was given with the capture."""
    grid: list[int] | None = None
    """The workgroup count of its last execution."""
    workgroups: int | None = None
    """How many workgroups ran."""
    loads: int | None = None
    """How many loads they made. This is not known if the capture recorded no memory access at all."""
    stores: int | None = None
    """How many stores they made."""
    bytes_loaded: int | None = None
    """The bytes of all loads, added up."""
    bytes_stored: int | None = None
    """The bytes of all stores, added up."""
    values: int | None = None
    """How many values they recorded."""
    prints: int | None = None
    """How many messages they recorded."""


class CaptureSummary(Struct, frozen=True, kw_only=True):
    """The records of a capture, added up for each site."""

    wrapped: bool
    """Whether the ring was too small, so that old records were overwritten."""
    lost_bytes: int
    """How many bytes of records were overwritten."""
    records_without_site: int
    """How many records belong to a workgroup whose own record was overwritten."""
    sites: list[CapturedSite]
    """Each site in the capture's table."""


@dataclass(slots=True)
class _Tally:
    """The running counts of one site."""

    grid: list[int] | None = None
    workgroups: int = 0
    loads: int = 0
    stores: int = 0
    bytes_loaded: int = 0
    bytes_stored: int = 0
    values: int = 0
    prints: int = 0

    def add(self, record: Record) -> None:
        if isinstance(record, LoadRecord):
            self.loads += 1
            self.bytes_loaded += record.length
        elif isinstance(record, StoreRecord):
            self.stores += 1
            self.bytes_stored += record.length
        elif isinstance(record, WorkgroupRecord):
            self.workgroups += 1
            self.grid = record.count
        elif isinstance(record, ValueRecord):
            self.values += 1
        else:
            self.prints += 1


def capture_summary(capture: Capture) -> CaptureSummary:
    """Returns the counts of each site. Raises `InputError` if the ring holds bytes that are no record."""
    tallies = [_Tally() for _ in capture.names]
    records_without_site = 0
    has_accesses = False
    for record in capture.decode():
        has_accesses = has_accesses or isinstance(record, AccessRecord)
        if record.site is None:
            records_without_site += 1
        else:
            tallies[record.site].add(record)
    return CaptureSummary(
        wrapped=capture.lost_bytes > 0,
        lost_bytes=capture.lost_bytes,
        records_without_site=records_without_site,
        sites=[_captured_site(capture, number, tally, has_accesses) for number, tally in enumerate(tallies)],
    )


def _captured_site(capture: Capture, number: int, tally: _Tally, has_accesses: bool) -> CapturedSite:
    site = CapturedSite(id=number, export=capture.names[number])
    if capture.lost_bytes and not tally.workgroups:
        # It may have run before the ring wrapped, or not at all.
        return site
    site = structs.replace(site, grid=tally.grid, workgroups=tally.workgroups, values=tally.values, prints=tally.prints)
    if not has_accesses:
        return site
    return structs.replace(
        site, loads=tally.loads, stores=tally.stores, bytes_loaded=tally.bytes_loaded, bytes_stored=tally.bytes_stored
    )
