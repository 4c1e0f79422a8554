"""IREE's format for dispatch instrumentation: a table of functions and sites, and a ring of records.

A capture is a sequence of chunks. `layout` has the constants of the format, `site_table` and `ring` know the two kinds
of chunk, `reading` takes a file apart, and `summary` adds up its records.
"""

from dispatchlens_analyses.captures.layout import (
    LOAD_TAG,
    PRINT_TAG,
    RING_CHUNK,
    RING_PADDING,
    STORE_TAG,
    VALUE_TAG,
    VALUE_TYPES,
    WORKGROUP_TAG,
    check_ring_size,
    chunk_header,
)
from dispatchlens_analyses.captures.reading import read_capture
from dispatchlens_analyses.captures.records import (
    AccessRecord,
    LoadRecord,
    PrintRecord,
    Record,
    StoreRecord,
    ValueRecord,
    WorkgroupRecord,
)
from dispatchlens_analyses.captures.ring import Capture
from dispatchlens_analyses.captures.site_table import CapturedFunction, table_chunk
from dispatchlens_analyses.captures.summary import CapturedSite, CaptureSummary, capture_summary

__all__ = [
    "LOAD_TAG",
    "PRINT_TAG",
    "RING_CHUNK",
    "RING_PADDING",
    "STORE_TAG",
    "VALUE_TAG",
    "VALUE_TYPES",
    "WORKGROUP_TAG",
    "AccessRecord",
    "Capture",
    "CaptureSummary",
    "CapturedFunction",
    "CapturedSite",
    "LoadRecord",
    "PrintRecord",
    "Record",
    "StoreRecord",
    "ValueRecord",
    "WorkgroupRecord",
    "capture_summary",
    "check_ring_size",
    "chunk_header",
    "read_capture",
    "table_chunk",
]
