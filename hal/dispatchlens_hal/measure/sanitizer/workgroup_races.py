"""Finds two workgroups of one dispatch that touch the same bytes, where at least one of them writes."""

from typing import NamedTuple

from dispatchlens_analyses.captures import AccessRecord, Capture, StoreRecord, WorkgroupRecord

_WorkgroupId = tuple[int, ...]


class _Access(NamedTuple):
    start: int
    end: int
    is_store: bool
    workgroup: _WorkgroupId


class _FurthestEnds:
    """The two workgroups whose accesses so far reach furthest. One of them always differs from any given one."""

    def __init__(self) -> None:
        self._ends: dict[_WorkgroupId, int] = {}

    def add(self, access: _Access) -> None:
        self._ends[access.workgroup] = max(access.end, self._ends.get(access.workgroup, 0))
        furthest_first = sorted(self._ends.items(), key=lambda item: -item[1])
        self._ends = dict(furthest_first[:2])

    def other_overlapping(self, access: _Access) -> _WorkgroupId | None:
        """Returns another workgroup that reaches into an access, which starts no earlier than all that were added."""
        for workgroup, end in self._ends.items():
            if workgroup != access.workgroup and end > access.start:
                return workgroup
        return None


def describe_race(capture: Capture) -> str | None:
    """Returns a sentence on the race at the lowest address in a capture of one dispatch, or None if it has none."""
    loads = _FurthestEnds()
    stores = _FurthestEnds()
    for access in sorted(_accesses_in(capture)):
        if access.is_store and (reader := loads.other_overlapping(access)):
            return _sentence(reader, access.workgroup, "write and read")
        if writer := stores.other_overlapping(access):
            return _sentence(writer, access.workgroup, "both write" if access.is_store else "write and read")
        same_kind = stores if access.is_store else loads
        same_kind.add(access)
    return None


def _sentence(first: _WorkgroupId, second: _WorkgroupId, verb: str) -> str:
    return f"the workgroups {list(first)} and {list(second)} {verb} the same bytes"


def _accesses_in(capture: Capture) -> list[_Access]:
    """Returns the loads and stores whose workgroup's record has not been overwritten."""
    ids_by_offset: dict[int, _WorkgroupId] = {}
    accesses = []
    for record in capture.decode():
        if isinstance(record, WorkgroupRecord):
            ids_by_offset[record.offset] = tuple(record.id)
        elif isinstance(record, AccessRecord) and record.site is not None:
            end = record.address + record.length
            is_store = isinstance(record, StoreRecord)
            accesses.append(_Access(record.address, end, is_store, ids_by_offset[record.workgroup]))
    return accesses
