"""The whole-program counts that IREE prints, under its keys and by its rules. They count ops, not executions."""

import contextlib
import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from dispatchlens_analyses.model.program import SITES, Program, own_cache
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.attributes import as_int
from dispatchlens_grammar.values.constants import storage_size
from dispatchlens_grammar.values.patterns import MalformedError, symbol_text
from dispatchlens_grammar.values.types import resource_lifetime, shaped_type

_KINDS = {
    **dict.fromkeys(SITES, "dispatch"),
    **dict.fromkeys(("stream.timepoint.await", "flow.tensor.load"), "await"),
    "hal.fence.await": "fence",
    **dict.fromkeys(("stream.cmd.execute", "stream.async.execute", "flow.ex.stream.fragment"), "submission"),
    **dict.fromkeys(("hal.device.queue.execute", "hal.device.queue.execute.indirect"), "submission"),
    **dict.fromkeys(("stream.cmd.fill", "hal.command_buffer.fill_buffer", "flow.tensor.splat"), "fill"),
    **dict.fromkeys(("stream.async.splat", "stream.async.fill", "stream.tensor.splat"), "fill"),
    **dict.fromkeys(("stream.cmd.copy", "hal.command_buffer.copy_buffer", "stream.async.copy"), "copy"),
    **{
        f"{level}.{name}": "copy"
        for level in ("flow.tensor", "stream.tensor", "stream.async")
        for name in ("clone", "slice", "update")
    },
    **dict.fromkeys(("stream.cmd.collective", "stream.async.collective"), "collective"),
    **dict.fromkeys(("stream.cmd.call", "stream.async.call", "flow.call"), "call"),
}
_COLUMNS = (
    '"Constants","Constant Size","Variables","Variable Size","Awaits","Submissions","Transient Size","Fills","Copies",'
    '"Dispatches","Async Calls","Executables"'
)
_COMMAND_COLUMNS = '"Depth","Command","Symbol","Length","Invocations","Workload","Operands","Resources"'


@dataclass
class Counts:
    ops: Counter[str] = field(default_factory=Counter)
    constant_size: int = 0
    transient_size: int = 0
    is_transient_minimum: bool = False  # Whether an allocation of dynamic size is left out.
    tables: dict[Op, list[str]] = field(default_factory=dict)  # The CSV rows of each submission.


def counts_in(function: Op) -> Counts:
    return own_cache(function, "counts", lambda: _count(function))


def _count(function: Op) -> Counts:
    counts, definitions = Counts(), dict[str, Op]()

    def literal(name: str) -> int | None:
        definition = definitions.get(name)
        return as_int(definition.view.require("value")) if definition and definition.name == "arith.constant" else None

    def cell(value: int | None) -> str:
        return "?" if value is None else str(value)

    def rows(holder: Op, depth: int) -> list[str]:
        found = []
        for op in holder.body:
            view = op.view_or_none
            if op.name in ("stream.cmd.serial", "stream.cmd.concurrent"):
                found += rows(op, depth + 1)
            elif op.name in ("stream.cmd.fill", "stream.cmd.copy"):
                found.append(f'{depth},"{_KINDS[op.name]}",,{cell(literal(view.one("length")) if view else None)},,,,')
            elif op.name == "stream.cmd.dispatch" and view:
                workload = [literal(name) for name in view.all("workload")]
                invocations = None if None in workload else math.prod(size or 0 for size in workload)
                sizes = ";".join(map(cell, workload))
                cells = f'{cell(invocations)},"{sizes}",{len(view.all("operand"))},{len(view.all("resource"))}'
                found += (f'{depth},"dispatch",{_quoted(symbol)},,{cells}' for symbol in view.listed("entry_points"))
            elif op.name == "stream.cmd.dispatch":
                found.append(f'{depth},"dispatch",?,,?,?,?,?')
        return found

    for op in function.walk():
        name = op.name
        if name in _KINDS:
            counts.ops[_KINDS[name]] += 1
        try:
            if name == "stream.cmd.execute":
                counts.tables[op] = rows(op, 0)
            elif name in (
                "util.buffer.constant",
                "flow.tensor.constant",
                "stream.tensor.constant",
                "stream.async.constant",
            ):
                counts.constant_size += storage_size(op.view.require("value"))
            elif name in ("stream.resource.alloca", "hal.device.queue.alloca"):
                size = literal(op.view.one("result_size"))
                counts.transient_size += size or 0
                counts.is_transient_minimum |= size is None
        except MalformedError:
            counts.is_transient_minimum |= "alloca" in name
        for result in op.results:
            definitions[result] = op
    return counts


def global_kind(variable: Op) -> str | None:
    """`constant` or `variable` for a global that holds device data."""
    view = variable.view_or_none
    kind = view and (view.attribute("type") or view.optional("initial_value_type"))
    if not view or not kind:
        return None
    if lifetime := resource_lifetime(kind):
        return lifetime if lifetime in ("constant", "variable") else None
    holds_data = kind == "!hal.buffer" or shaped_type(kind)
    return None if not holds_data else "constant" if view.attribute("is_mutable") is None else "variable"


def whole_program(program: Program) -> Counts:
    whole = Counts()
    for counts in map(counts_in, program.functions):
        whole.ops.update(counts.ops)
        whole.constant_size += counts.constant_size
        whole.transient_size += counts.transient_size
        whole.is_transient_minimum |= counts.is_transient_minimum
        whole.tables.update(counts.tables)
    for variable in program.globals:
        if kind := global_kind(variable):
            whole.ops[kind] += 1
            if kind == "constant" and (text := variable.view.attribute("initial_value")):
                with contextlib.suppress(MalformedError):
                    whole.constant_size += storage_size(text)
    whole.ops["executable"] = len(program.executables)
    if program.phase == "hal":
        whole.ops["await"] += whole.ops["fence"]
    if program.phase in ("flow", "stream-tensor", "stream-async"):
        _add_planned(program, whole)
    return whole


def _add_planned(program: Program, whole: Counts) -> None:
    """Before scheduling there are no allocations to count, so we count those that our device would make."""
    from dispatchlens_analyses.host.commands import Allocated
    from dispatchlens_analyses.host.dry_runs import dry_run

    submissions = set()
    for root in (function for function in program.functions if program.roots_reaching(function)[0] is function):
        found = dry_run(program, root)
        sizes = [event.allocation.size for event in found.events if isinstance(event, Allocated)]
        whole.transient_size += sum(size for size in sizes if isinstance(size, int))
        whole.is_transient_minimum |= bool(found.gaps or found.failure) or not all(
            isinstance(size, int) for size in sizes
        )
        submissions |= {submission.op for submission in found.submissions}
    whole.ops["submission"] = whole.ops["submission"] or len(submissions)


def aggregate_json(whole: Counts) -> dict[str, Any]:
    ops = whole.ops
    return {
        "global": {
            "constant-count": ops["constant"],
            "constant-size": whole.constant_size,
            "variable-count": ops["variable"],
            "variable-size": 0,
        },
        "synchronization": {"await-count": ops["await"]},
        "execution": {
            "submission-count": ops["submission"],
            "transient-memory-size": whole.transient_size,
            **{f"{kind}-count": ops[kind] for kind in ("fill", "copy", "dispatch", "call")},
        },
        "executable": {"executable-count": ops["executable"]},
    }


def breadcrumb(op: Op) -> str:
    chain = [*reversed(list(op.ancestors())), op]
    names = [each.name + (f" {symbol_text(each.symbol)}" if each.symbol else "") for each in chain]
    return " > ".join(names if chain[0].name == "builtin.module" else ["builtin.module", *names])


def csv_report(program: Program) -> str:
    whole = whole_program(program)
    figures = ",".join(str(value) for group in aggregate_json(whole).values() for value in group.values())
    lines = [
        ";",
        "; Aggregate Statistics (static, whole-program)",
        ";",
        "",
        _COLUMNS,
        figures,
        "",
        ";",
        "; Execution",
        ";",
        "",
    ]
    for op, rows in (whole.tables or _planned_tables(program)).items():
        lines += [f"; {breadcrumb(op)}", _COMMAND_COLUMNS, *rows, ""]
    return "\n".join(lines) + "\n"


def _planned_tables(program: Program) -> dict[Op, list[str]]:
    """For the phases that have no stream.cmd.execute, the commands of each submission that a call makes."""
    from dispatchlens_analyses.host.commands import Dispatch
    from dispatchlens_analyses.host.dry_runs import dry_run
    from dispatchlens_analyses.symbolic.nodes import product

    def cell(value: object) -> str:
        return str(value) if isinstance(value, int) else "?"

    tables: dict[Op, list[str]] = {}
    for root in program.initializers + program.entry_points if program.sites else ():
        for submission in dry_run(program, root).submissions:
            rows = tables[submission.op] = []
            for command in submission.commands:
                if isinstance(command, Dispatch) and (site := program.site_of(command.op)):
                    workload = command.grid or command.workload
                    sizes = ";".join(map(cell, workload))
                    cells = f'{cell(product(workload))},"{sizes}",{len(command.constants)},{len(command.bindings)}'
                    rows.append(f'0,"dispatch",{_quoted(site.symbol)},,{cells}')
                elif command.ranges:
                    rows.append(f'0,"{command.kind}",,{cell(command.ranges[0].range.length)},,,,')
    return tables


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'
