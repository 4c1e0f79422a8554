"""The records that instrumented kernels write. In JSON, the key `kind` tells them apart."""

from msgspec import Struct


class WorkgroupRecord(Struct, frozen=True, kw_only=True, tag_field="kind", tag="workgroup"):
    """The start of a workgroup."""

    offset: int
    """Where the record lies in the ring. The workgroup's other records refer to it by this."""
    site: int
    """The `id` of the site that dispatched it."""
    id: list[int]
    """The workgroup's position in the grid."""
    count: list[int]
    """The size of the grid."""
    processor: int
    """The processor that ran it."""


class RecordInWorkgroup(Struct, frozen=True, kw_only=True, tag_field="kind"):
    """What all records have that a workgroup writes after its first."""

    offset: int
    """Where the record lies in the ring."""
    site: int | None
    """The `id` of its site. This is not known if the ring has overwritten the record of its workgroup."""
    workgroup: int
    """The `offset` of the record of its workgroup."""


class PrintRecord(RecordInWorkgroup, frozen=True, kw_only=True, tag="print"):
    """A message from a kernel."""

    text: str
    """The message."""


class ValueRecord(RecordInWorkgroup, frozen=True, kw_only=True, tag="value"):
    """A scalar that a kernel computed."""

    ordinal: int
    """The number that the kernel gave to this value."""
    type: str
    """Its type, such as `f32`."""
    value: int | float | str
    """The value. NaN and the infinities are written as text."""


class AccessRecord(RecordInWorkgroup, frozen=True, kw_only=True):
    """A load or a store."""

    address: int
    """The address of the first byte."""
    length: int
    """How many bytes were accessed."""


class LoadRecord(AccessRecord, frozen=True, kw_only=True, tag="load"):
    """A load from memory."""


class StoreRecord(AccessRecord, frozen=True, kw_only=True, tag="store"):
    """A store to memory."""


Record = WorkgroupRecord | PrintRecord | ValueRecord | LoadRecord | StoreRecord
