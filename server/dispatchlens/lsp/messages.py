"""What we add to the protocol: the argument of a command, and the messages that only our extension knows."""

from typing import Annotated, Literal, TypeVar

import msgspec

from dispatchlens.errors import UsageError
from dispatchlens.workspace.references import Reference
from dispatchlens_analyses.statistics.groups import Grouping
from dispatchlens_hal.protocol.optimizations import Embedding

COMMAND_PREFIX = "dispatchlens."
SITES = "dispatchlens/sites"
TIMES = "dispatchlens/times"
ASK_INPUTS = "dispatchlens/askInputs"
ASK_REFERENCE = "dispatchlens/askReference"
RESULTS_CHANGED = "dispatchlens/resultsChanged"

_Message = TypeVar("_Message")
_UnsignedInteger = Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)]  # LSP's `uinteger`.


def read_message(json_value: object, message_type: type[_Message], subject: str) -> _Message:
    """Returns a value from the editor as `message_type`. Raises `UsageError`, naming the key, if it does not fit."""
    try:
        return msgspec.convert(json_value, message_type)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$.")
        key = path.removesuffix("`")
        if key:
            raise UsageError(f"{subject}: '{key}' is wrong: {problem}") from None
        raise UsageError(f"{subject}: {problem}") from None


class Position(msgspec.Struct, frozen=True):
    """An LSP position inside a message of ours."""

    line: _UnsignedInteger
    character: _UnsignedInteger


class Range(msgspec.Struct, frozen=True):
    """An LSP range inside a message of ours."""

    start: Position
    end: Position


class CommandArguments(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """The one object that every command takes. A key that is null counts as left out."""

    uri: str
    """An open document, or any file."""
    range: Range | None = None
    """Chooses the chunk and the function, and selects the sites on its lines."""
    other_ranges: tuple[Range, ...] | None = msgspec.field(default=None, name="otherRanges")
    """Select more sites, as further cursors do."""
    all: bool | None = None
    """Whether the command is about every site, whatever the range."""
    function: str | None = None
    """The function to call."""
    inputs: tuple[str, ...] | None = None
    """The function's inputs, spelled as for `iree-run-module`. They are remembered, unless the command fails."""
    backend: str | None = None
    """A glob of the backends that `profile` times on."""
    threads: int | None = None
    """How many threads run the kernels."""
    memory: bool | None = None
    """Whether `trace` counts loads and stores."""
    phase: str | None = None
    """The phase that `openPhase` compiles to."""
    form: Literal["configured", "llvm", "assembly"] | None = None
    """What `generateCode` opens of the selected site. Without it, the figures are only left for hovers."""
    path: str | None = None
    """The file that `importProfile` reads."""
    target: str | None = None
    """A glob of the targets that `link` merges."""
    budget: float | None = None
    """The seconds that `optimize` may search for."""
    embed: Embedding | None = None
    """Where `optimize` puts our kernels."""
    against: str | Reference | None = None
    """The reference that `verify` and `findDrift` compare with: its path, or an object with its own settings too."""
    site: _UnsignedInteger | None = None
    """For `viewTensors`, in place of the range: the position of a site among the program's, counted from 0."""
    execution: _UnsignedInteger | None = None
    """For `viewTensors`: how often the site has run before."""


class SitesParams(msgspec.Struct, frozen=True, kw_only=True):
    """The parameters of `dispatchlens/sites`. The answer has a row for each site, or for each group of sites."""

    uri: str
    by: Grouping = "site"


class ResultsChangedParams(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """The parameters of `dispatchlens/resultsChanged`."""

    uri: str
    is_report_old: bool
    """Whether the settings, the inputs or a file have changed since the document's latest report was made."""


Figures = dict[Literal["flops", "bytes", "time"], float | None]
"""What rows are ranked by, for all executions in one call. A time is in nanoseconds, and an unknown is null."""


class SiteTexts(msgspec.Struct, frozen=True, kw_only=True):
    """The figures of one execution of a site, with their units."""

    flops: str
    bytes: str
    time: str | None
    iree_time: str | None = msgspec.field(name="ireeTime")
    """IREE's time for the same, if that was taken beside ours."""


class SiteRow(msgspec.Struct, frozen=True, kw_only=True):
    """A site in the Dispatches view."""

    line: int
    """The site's line, counted from 0 as in all of LSP."""
    name: str
    """The name of the export that the site dispatches."""
    label: str | None
    """What the model calls the site."""
    calls: int | None
    """How often a call runs it."""
    figures: Figures
    headlines: dict[str, str]
    """Each figure as the row shows it."""
    texts: SiteTexts
    detail: str | None
    """The message of the site's timing, if it has one that still holds."""
    remarks: list[str]
    """Its error beside a reference, and what the optimised module runs for it."""


class GroupRow(msgspec.Struct, frozen=True, kw_only=True):
    """A group in the Dispatches view. It has no figure unless each of its sites has one."""

    name: str
    sites: list[SiteRow]
    figures: Figures
    headlines: dict[str, str]


class LineTime(msgspec.Struct, frozen=True, kw_only=True):
    """An item of the answer to `dispatchlens/times`, which takes a `uri`, and is all that the heat marks need."""

    line: int
    time: float
    """The nanoseconds of all executions in one call."""


class AskInputsParams(msgspec.Struct, frozen=True, kw_only=True):
    """The parameters of `dispatchlens/askInputs`. The answer has an input for each parameter, or is null."""

    function: str | None
    parameters: list[str]
    """The type of each parameter, with a symbol for each dynamic size, as in `n×64×f32`."""
    symbols: dict[str, str]
    """What each of those symbols stands for."""
    current: tuple[str, ...] | None
    """The inputs that the function has so far."""
    problem: str | None
    """Why those were refused."""


class AskReferenceParams(msgspec.Struct, frozen=True, kw_only=True):
    """The parameters of `dispatchlens/askReference`. The answer is the path of a program, or is null."""

    candidates: list[str]
    """The programs beside the document, with the most likely first."""
