"""What `optimize` tried, and the module that it chose."""

from typing import Literal

import msgspec
from msgspec import UNSET, UnsetType

from dispatchlens_grammar.positions import Line
from dispatchlens_hal.protocol.common import Data, StandIn

MODULE_FILE = "module.mlir"
COMMAND_FILE = "build.sh"
BUILD_FILES = (MODULE_FILE, COMMAND_FILE, "*.o")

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
    """The outcome. A trial that is `ok` has passed each check that it was given."""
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
    node: str | UnsetType = UNSET
    """In an imported model, the node that the line came from."""
    symbol: str
    """The export that it dispatched, as the site writes it."""
    chosen: Literal["iree", "ours"]
    """Whose kernel it runs."""
    reason: str
    """Why."""
    iree_ns: float | None = None
    """The mean time of one execution of its export as IREE compiles it, on IREE's runtime."""
    ours_ns: float | None = None
    """The same for our kernel, also on IREE's runtime. That cannot time a kernel of a graph."""
    graph_ns: float | None = None
    """What the graph's kernel that this site leads takes of one call on our CPU HAL, with all that is fused into it."""
    fused_into: Line | None = None
    """The line of the site that leads the kernel into which this one is fused."""


class OutputCheck(msgspec.Struct, frozen=True, kw_only=True):
    """How one output of the chosen module compares with what it should be."""

    call: str
    """The inputs, in words."""
    output: str
    """A result, or an argument that the call writes."""
    against: str
    """Whose values it was compared with."""
    error: float
    """The largest error of an element, as a share of its size plus that of an ordinary element. It is at most 1."""
    typical_error: float
    """The root mean square of those errors."""
    tolerance: float | None
    """The largest error that was allowed, or null if the user gave the tolerances."""
    is_sensitive: bool
    """Whether the tolerance comes from measuring how far rounding alone moves this output."""
    left_out: int
    """How many elements were not compared, because IREE, our vector code and our scalar code disagree on them."""


class Optimization(msgspec.Struct, frozen=True, kw_only=True):
    """The fastest module that was found, beside the one that the user's own flags give."""

    function: str | None
    """The function that was compared and timed."""
    inputs: list[str]
    """The types of its inputs."""
    data: Data
    """Whether the inputs and the weights were all the user's."""
    synthetic: list[StandIn] = []
    """What was made up. With `weights` among it, the module was checked on synthetic weights only."""
    target: str
    """The processor or the backend that the IR names, and that the module is for."""
    device: str
    """The device that IREE ran on."""
    threads: int | None
    """How many threads ran the kernels, or null if the device is not the CPU."""
    runner: str | None = None
    """The command behind which IREE's tools ran, or null if they ran directly on this machine."""
    speedup: float | None
    """The stock module's time over the chosen one's. It is 1 if that is within noise, and null if one has no time."""
    stock_ns: float | None
    """The time of a call of the stock module."""
    optimized_ns: float | None
    """The time of a call of the chosen module."""
    rounds: int
    """In how many alternating rounds those two were timed. It is 0 if stock IREE was too slow to take part."""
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
    program: str | None = None
    """A digest of the program's kernels and functions at the stream phase, by which `report` knows it again."""
    checks: list[OutputCheck] = []
    """What the chosen module was verified on. It is empty if this machine cannot run the module."""


class OptimizeResult(msgspec.Struct, frozen=True, kw_only=True):
    """An optimization, with the files that are not in its JSON."""

    optimization: Optimization
    binary: bytes
    build_files: dict[str, bytes]
    """The IR, the objects and the command that build the binary again."""
    stream_text: bytes | None
    """The module whose lines the sites have, if other flags made it differ from the job's."""
