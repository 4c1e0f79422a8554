"""What a command has found out about one op, and how much of the program that depends on."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

# The codes of measurements. A finding of `sanitize`, `verify` or the compiler has the finding's code.
TIMING = "timing"
INSTRUMENTATION = "instrumentation"
OPTIMIZATION = "optimization"
DUMP = "dump"
WRONG_PASS = "wrong-pass"
RELATIVE_ERROR = "relative-error"  # Shown as a hint, never as a diagnostic.
OUTPUTS = "outputs"  # Shown only in a hover, never as a diagnostic.
VALUES = "values"  # Shown in a hover, and as a hint if it has one.
GENERATED_CODE = "generated-code"  # Shown only in a hover.
NO_DIAGNOSTICS = (RELATIVE_ERROR, OUTPUTS, VALUES, GENERATED_CODE)


class Reach(Enum):
    """How much of a program a measurement depends on."""

    SITE = auto()  # The site, its kernel, its target, and the sizes and count of its executions.
    PROGRAM = auto()  # All of it, as anything does that is about values or about what ran before.
    LOG = auto()  # Every dump of a pass log.
    NEIGHBOURHOOD = auto()  # The ops around one of an input program. It stands in for `SITE` until a compile.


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
    site_number: int | None = None  # Its position among the sites that an op of an input program has become.
    listing: Sequence[str] = ()  # Lines that a hover shows below the text, in a fixed width.


class Claim(NamedTuple):
    """A message that is true while the IR within its reach has this digest."""

    reach: Reach
    digest: str
    message: Message
    steps: bytes = b""  # They find the ops of a neighbourhood.


class RelatedOp(NamedTuple):
    """Another op that a measurement points to, such as the one in a kernel that made a NaN."""

    offset: int
    text: str


class Measurement(NamedTuple):
    """What is known of the op whose name starts at `offset`. The first of the claims that is still true is shown."""

    offset: int
    claims: tuple[Claim, ...]
    related: tuple[RelatedOp, ...] = ()
