"""What runs have measured in a document, kept at places that move with the text."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from dispatchlens.formats.saved_profiles import SavedProfile
    from dispatchlens.operations.drift import DriftReport, DriftRequest
    from dispatchlens_hal.protocol.jobs import FileStamp
    from dispatchlens_hal.protocol.optimizations import Optimization

# The codes of measurements. Those that are findings of `sanitize` or `verify` have the finding's code.
TIMING = "timing"
INSTRUMENTATION = "instrumentation"
OPTIMIZATION = "optimization"
RELATIVE_ERROR = "relative-error"  # Shown as a hint, never as a diagnostic.
OUTPUTS = "outputs"  # Shown only in a hover, never as a diagnostic.
NO_DIAGNOSTICS = (RELATIVE_ERROR, OUTPUTS)


@dataclass(eq=False)
class Mark:
    """A place that moves with the text. Its offset is None once the text there has been replaced."""

    offset: int | None


class Reach(Enum):
    """How much of a program a measurement depends on."""

    SITE = auto()  # The site, its kernel and its sizes, as a time does.
    PROGRAM = auto()  # All of it, as anything does that is about values or about what ran before.


class Fingerprint(NamedTuple):
    """What a measurement depends on, as it was when the run began."""

    reach: Reach
    digest: str


class SiteTime(NamedTuple):
    """The figures of a timing that hints and the Dispatches view show."""

    median_ns: float | None
    mean_ns: float | None  # An imported profile may have nothing better.
    calls: int | None
    in_call_ns: float | None
    baseline_ns: float | None  # The time on IREE, if that was taken beside ours.

    @property
    def execution_ns(self) -> float | None:
        """The time of one execution: inside the call, if that is known."""
        return self.in_call_ns or self.median_ns or self.mean_ns

    @property
    def has_headroom(self) -> bool:
        """Whether IREE's kernel was timed too, and is slower than ours."""
        return bool(self.baseline_ns and self.median_ns and self.baseline_ns > self.median_ns)

    @property
    def call_ns(self) -> float | None:
        """The time of all executions in one call."""
        return self.execution_ns * (self.calls or 1) if self.execution_ns else None


class Message(NamedTuple):
    """What a measurement says, as a diagnostic and in a hover."""

    code: str
    text: str
    severity: str = "information"
    time: SiteTime | None = None
    output_summaries: Sequence[str] = ()
    shell_commands: Sequence[str] = ()  # They reproduce a time that IREE's tools took.
    hint: str | None = None  # A few words for the inlay hint and the Dispatches view.
    site_offset: int | None = None  # In the analysed text. It tells apart the sites that one op has become.


class RelatedMark(NamedTuple):
    """Another op that a measurement points to, such as the one in a kernel that made a NaN."""

    mark: Mark
    text: str


@dataclass(eq=False)
class Measurement:
    """A message about an op. It is shown only while the op's fingerprint is what it was when the run began."""

    mark: Mark
    fingerprint: Fingerprint
    message: Message
    related: Sequence[RelatedMark] = ()
    taken: datetime | None = field(default_factory=datetime.now)  # None once the message itself says when.


class DriftRun(NamedTuple):
    """A comparison with a reference, and how to make it again."""

    request: DriftRequest
    report: DriftReport


class MeasurementStore:
    """The measurements of one document, and the profiles that its next timings are compared with."""

    def __init__(self) -> None:
        self._by_offset: dict[int, list[Measurement]] = {}
        self.last_profile: SavedProfile | None = None
        self.baseline: SavedProfile | None = None
        # For the report. Their lines hold only until the next edit.
        self.optimization: Optimization | None = None
        self.drift: DriftRun | None = None
        # The other files that runs have read, as they were then.
        self.file_stamps: dict[str, FileStamp | None] = {}
        self._marks: set[Mark] = set()
        self._runs_under_way = 0

    @property
    def items(self) -> list[Measurement]:
        return [measurement for measurements in self._by_offset.values() for measurement in measurements]

    @property
    def offsets(self) -> Collection[int]:
        return self._by_offset.keys()

    def at(self, offset: int | None) -> list[Measurement]:
        """Returns the measurements whose marks are at an offset."""
        return [] if offset is None else self._by_offset.get(offset, [])

    def put(self, offset: int | None, measurements: list[Measurement]) -> None:
        """Replaces the measurements at an offset. Those of a text that is gone are dropped."""
        if offset is not None:
            self._by_offset[offset] = measurements

    def clear(self) -> None:
        """Forgets all that was measured. A run that is under way will still add its results."""
        self.forget_measurements()
        self.last_profile = None
        self.baseline = None

    def forget_measurements(self) -> None:
        self._by_offset = {}
        self.optimization = None
        self.drift = None
        self.file_stamps = {}

    def new_mark(self, offset: int) -> Mark:
        """Returns a mark that follows edits until the run ends, and after that for as long as a measurement has it."""
        mark = Mark(offset)
        self._marks.add(mark)
        return mark

    def follow_edit(self, start: int, end: int, growth: int) -> None:
        """Moves the marks after a replacement of the text from `start` to `end`, and voids those inside it."""
        self.optimization = None
        self.drift = None
        for mark in self._marks:
            if mark.offset is None or mark.offset < start:
                continue
            mark.offset = mark.offset + growth if mark.offset >= end else None
        moved = self.items
        self._by_offset = {}
        for measurement in moved:
            self.put(measurement.mark.offset, [*self.at(measurement.mark.offset), measurement])

    def begin_run(self) -> None:
        self._runs_under_way += 1

    def end_run(self) -> None:
        """Drops the marks that are unused, unless another run needs them."""
        self._runs_under_way -= 1
        if self._runs_under_way:
            return
        self._marks = set()
        for measurement in self.items:
            self._marks.add(measurement.mark)
            self._marks.update(related.mark for related in measurement.related)
