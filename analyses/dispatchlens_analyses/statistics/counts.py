"""The whole-program counts that IREE prints, by its rules. They count ops, not executions.

`stats --format csv` needs nothing else for a scheduled program, so the host evaluator is imported only on demand.
"""

import itertools
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from dispatchlens_analyses.model.caching import own_cache
from dispatchlens_analyses.model.globals import GlobalKind, global_kind
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.model.sites import SITES
from dispatchlens_analyses.statistics.command_rows import CommandRow, literal_integer, scheduled_rows
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.constants import storage_size

Category = (
    GlobalKind | Literal["dispatch", "await", "fence", "submission", "fill", "copy", "collective", "call", "executable"]
)

# IREE does not add up the sizes of variables, and these counts equal IREE's.
VARIABLE_SIZE = 0

_OPS_BY_CATEGORY: dict[Category, tuple[str, ...]] = {
    "dispatch": SITES,
    "await": ("stream.timepoint.await", "flow.tensor.load"),
    "fence": ("hal.fence.await",),
    "submission": (
        "flow.ex.stream.fragment",
        "stream.async.execute",
        "stream.cmd.execute",
        "hal.device.queue.execute",
        "hal.device.queue.execute.indirect",
    ),
    "fill": (
        "flow.tensor.splat",
        "stream.tensor.splat",
        "stream.async.splat",
        "stream.async.fill",
        "stream.cmd.fill",
        "hal.command_buffer.fill_buffer",
    ),
    "copy": (
        "flow.tensor.clone",
        "flow.tensor.slice",
        "flow.tensor.update",
        "stream.tensor.clone",
        "stream.tensor.slice",
        "stream.tensor.update",
        "stream.async.clone",
        "stream.async.slice",
        "stream.async.update",
        "stream.async.copy",
        "stream.cmd.copy",
        "hal.command_buffer.copy_buffer",
    ),
    "collective": ("stream.async.collective", "stream.cmd.collective"),
    "call": ("flow.call", "stream.async.call", "stream.cmd.call"),
}
_CATEGORY_OF_OP = {name: category for category, names in _OPS_BY_CATEGORY.items() for name in names}
_CONSTANT_OPS = ("util.buffer.constant", "flow.tensor.constant", "stream.tensor.constant", "stream.async.constant")
_ALLOCA_OPS = ("stream.resource.alloca", "hal.device.queue.alloca")
UNSCHEDULED_PHASES = ("flow", "stream-tensor", "stream-async")


@dataclass
class Counts:
    """The counts of one function, or of a whole program."""

    ops: Counter[Category] = field(default_factory=Counter)
    constant_size: int = 0
    transient_size: int = 0
    is_transient_minimum: bool = False  # Whether an allocation of dynamic size is left out.
    command_rows: dict[Op, list[CommandRow]] = field(default_factory=dict)  # For each `stream.cmd.execute`.

    def add(self, other: "Counts") -> None:
        """Adds other counts to these."""
        self.ops.update(other.ops)
        self.constant_size += other.constant_size
        self.transient_size += other.transient_size
        self.is_transient_minimum |= other.is_transient_minimum
        self.command_rows.update(other.command_rows)

    def add_transient(self, size: object) -> None:
        """Counts a transient allocation. A size that is no number makes the total a minimum."""
        if isinstance(size, int):
            self.transient_size += size
        else:
            self.is_transient_minimum = True


def count_program(program: Program) -> Counts:
    """Returns the counts of all functions, globals and executables of a program."""
    counts = Counts()
    for function in program.functions:
        counts.add(own_cache(function, "counts", lambda: _count_function(function)))
    for variable in program.globals:
        _count_global(variable, counts)
    counts.ops["executable"] = len(program.executables)
    if program.phase == "hal":
        # In earlier phases a fence belongs to the function's ABI, and IREE does not count it.
        counts.ops["await"] += counts.ops["fence"]
    if program.phase in UNSCHEDULED_PHASES:
        _count_planned_work(program, counts)
    return counts


def _count_function(function: Op) -> Counts:
    counts = Counts()
    definitions: dict[str, Op] = {}
    for op in function.walk():
        name = op.name
        if name in _CATEGORY_OF_OP:
            counts.ops[_CATEGORY_OF_OP[name]] += 1
        try:
            if name == "stream.cmd.execute":
                counts.command_rows[op] = scheduled_rows(op, definitions)
            elif name in _CONSTANT_OPS:
                counts.constant_size += storage_size(op.view.require("value"))
            elif name in _ALLOCA_OPS:
                counts.add_transient(literal_integer(op.view.one("result_size"), definitions))
        except MalformedError:
            counts.is_transient_minimum |= name in _ALLOCA_OPS
        for result in op.results:
            definitions[result] = op
    return counts


def _count_global(variable: Op, counts: Counts) -> None:
    kind = global_kind(variable)
    if kind is None:
        return
    counts.ops[kind] += 1
    if kind == "constant":
        counts.constant_size += _initial_value_size(variable)


def _initial_value_size(variable: Op) -> int:
    """Returns the bytes of a global's initial value. One that is missing or cannot be read adds none."""
    initial_value = variable.view.attribute("initial_value")
    if not initial_value:
        return 0
    try:
        return storage_size(initial_value)
    except MalformedError:
        return 0


def _count_planned_work(program: Program, counts: Counts) -> None:
    """Adds the allocations and submissions that our device would make, since an unscheduled program states none."""
    from dispatchlens_analyses.host.commands import Allocated
    from dispatchlens_analyses.host.dry_runs import dry_run

    submitting_ops: set[Op] = set()
    for function in program.functions:
        if not program.is_root(function):
            continue
        run = dry_run(program, function)
        # These counts are of ops, so an op that allocates again in a later turn of a loop adds nothing.
        counted: set[Op | None] = set()
        for _, events in itertools.groupby(run.events, type):
            allocations = [event.allocation for event in events if isinstance(event, Allocated)]
            for allocation in allocations:
                if allocation.op not in counted:
                    counts.add_transient(allocation.size)
            counted.update(allocation.op for allocation in allocations)
        if run.gaps or run.failure:
            counts.is_transient_minimum = True
        submitting_ops.update(submission.op for submission in run.submissions)
    if not counts.ops["submission"]:
        counts.ops["submission"] = len(submitting_ops)
