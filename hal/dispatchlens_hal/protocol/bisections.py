"""What `bisect` finds in the dumps of IREE's code generation."""

from typing import Literal

import msgspec

from dispatchlens_grammar.positions import Line
from dispatchlens_hal.protocol.common import Data, StandIn

DumpStatus = Literal["same", "wrong", "skipped"]
Conclusion = Literal["pass", "translation", "host", "none", "unknown"]

BEFORE_NAME = "before.mlir"
AFTER_NAME = "after.mlir"
LOG_NAME = "passes.log"
TRANSLATED = "it is in the LLVM or SPIR-V dialect"
"""Why the last dumps of a kernel are skipped."""


class KernelDump(msgspec.Struct, frozen=True, kw_only=True):
    """One kernel in one dump."""

    chunk: int
    """The number of the dump in the log, from 1, as `--chunk` counts."""
    pass_name: str = msgspec.field(name="pass")
    """The pass that made the dump, as its header and `iree-opt` spell it."""
    symbol: str
    """The export that the kernel belongs to."""
    log_line: int
    """The line of the dump's header in the log."""


class JudgedDump(KernelDump, frozen=True, kw_only=True):
    """Whether a kernel computes in a dump what it did in the first one."""

    status: DumpStatus
    """The outcome. A dump that was not run, or that we cannot run, is `skipped`."""
    reason: str | None
    """How it is wrong, why it was skipped, or that only some of its workgroups ran."""


class DifferingElement(msgspec.Struct, frozen=True, kw_only=True):
    """An element that a dump gets wrong."""

    binding: int
    """The binding that holds the tensor."""
    indices: list[int]
    """Its place in the tensor."""
    expected: int | float | str
    """The right value. One that is not finite is written as text."""
    actual: int | float | str
    """The dump's value."""


class DifferingOp(msgspec.Struct, frozen=True, kw_only=True):
    """An op of the wrong dump whose value no op of the dump before it has."""

    op: str
    """The name of the op."""
    log_line: int
    """Its line in the log."""
    text: str
    """How it starts."""


class WrongDump(KernelDump, frozen=True, kw_only=True):
    """The first dump in which a kernel computes something else."""

    line: Line
    """In a log, the line of the dump's header. In a program, the line of the site."""
    reason: str
    """How it is wrong."""
    elements: list[DifferingElement]
    """The first few of the elements that differ."""
    op: DifferingOp | None
    """The first op whose value differs, if that could be found."""
    last_right: KernelDump
    """The last dump before it that ran, and was right."""
    other_suspects: list[KernelDump]
    """The dumps between the two, which we cannot run. Any of their passes may be at fault instead."""
    right_again: KernelDump | None
    """The first later dump that is right on these operands, if a later pass hides the fault."""
    wrong_again: KernelDump | None
    """The first wrong dump after that one. It has another fault, which may be the one that reaches the result."""
    command: str | None
    """Repeats the pass on `before.mlir`. It is null if the header does not have the name that `iree-opt` takes."""


class JudgedKernel(msgspec.Struct, frozen=True, kw_only=True):
    """What the code that IREE finally made of a kernel computes."""

    symbol: str
    """The export."""
    line: Line | None
    """The line of the site whose operands were used, or null if it got synthetic ones or none."""
    status: DumpStatus
    """How IREE's own result compares."""
    reason: str | None
    """How it is wrong, or why it was not run."""
    caveat: str | None = None
    """Why agreeing on these operands shows little."""


class Bisection(msgspec.Struct, frozen=True, kw_only=True):
    """Where in IREE's code generation a kernel comes to compute something else."""

    conclusion: Conclusion
    """What is at fault: a `pass`, the `translation` to LLVM or what follows it, the `host` code, or `none`. It is
    `unknown` if nothing could be compared, or if the compiler failed or the time ran out before a fault was found."""
    first_wrong: WrongDump | None
    """The first wrong dump of any kernel."""
    dumps: list[JudgedDump]
    """The dumps of the kernels that were looked at, in the order of the log."""
    kernels: list[JudgedKernel]
    """Those kernels."""
    data: Data
    """Whether the operands come from a run on the user's data."""
    synthetic: list[StandIn]
    """What was made up."""
    notes: list[str] = []
    """What else bears on the conclusion."""


class BisectResult(msgspec.Struct, frozen=True, kw_only=True):
    """A bisection, with the files that are not in its JSON."""

    bisection: Bisection
    files: dict[str, bytes] = {}
    """The kernel before and after the guilty pass, and the log if the worker made it."""
