"""What `optimize` tried, and the module that it chose."""

from typing import Literal

import msgspec

from dispatchlens_grammar.positions import Line
from dispatchlens_hal.protocol.common import Data

Embedding = Literal["auto", "all", "none"]
TrialStatus = Literal["ok", "unverified", "differs", "failed", "skipped"]


class Trial(msgspec.Struct, frozen=True, kw_only=True):
    """One way to build the module."""

    name: str
    """What was tried, in words."""
    flags: list[str]
    """The flags that `iree-compile` got beside the user's own."""
    embedded: int = 0
    """How many sites run our kernels."""
    status: TrialStatus
    """The outcome. Only a trial that is `ok` has been compared with stock IREE and timed."""
    reason: str | None = None
    """Why it is not `ok`."""
    median_ns: float | None = None
    """The time of a call on IREE's runtime. The finalists have their times from the alternating rounds."""
    is_chosen: bool = False
    """Whether this is the module that was written."""


class SiteChoice(msgspec.Struct, frozen=True, kw_only=True):
    """Whose code a site runs in the chosen module."""

    line: Line
    """The line of the site."""
    symbol: str
    """The export that it dispatched, as the site writes it."""
    chosen: Literal["iree", "ours"]
    """Whose kernel it runs."""
    reason: str
    """Why."""
    iree_ns: float | None = None
    """The mean time of one execution of its export as IREE compiles it, on IREE's runtime."""
    ours_ns: float | None = None
    """The same for our kernel, also on IREE's runtime."""


class Optimization(msgspec.Struct, frozen=True, kw_only=True):
    """The fastest module that was found, beside the one that the user's own flags give."""

    function: str | None
    """The function that was compared and timed."""
    inputs: list[str]
    """The types of its inputs."""
    data: Data
    """Whether the inputs were the user's."""
    target: str
    """The processor or the backend that the IR names, and that the module is for."""
    device: str
    """The device that IREE ran on."""
    threads: int | None
    """How many threads ran the kernels, or null if the device is not the CPU."""
    speedup: float | None
    """The stock module's time over the chosen one's. It is 1 if that is within noise, and null if nothing could run."""
    stock_ns: float | None
    """The time of a call of the stock module."""
    optimized_ns: float | None
    """The time of a call of the chosen module."""
    rounds: int
    """In how many alternating rounds those two were timed."""
    flags: list[str]
    """The flags that the chosen module adds to the user's own."""
    packed_bytes: int
    """The memory that the module takes when it is loaded, for packed copies of weights."""
    trials: list[Trial]
    """What was tried, in order. The first is stock IREE."""
    dispatches: list[SiteChoice]
    """The sites of the chosen module."""
    notes: list[str]
    """What else the user should know."""


class OptimizeResult(msgspec.Struct, frozen=True, kw_only=True):
    """An optimization, with the files that are not in its JSON."""

    optimization: Optimization
    binary: bytes
    build_files: dict[str, bytes]
    """The IR, the objects and the command that build the binary again."""
    stream_text: bytes | None
    """The module whose lines the sites have, if other flags made it differ from the job's."""
