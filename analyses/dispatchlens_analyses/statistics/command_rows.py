"""The commands of each submission, as rows of the tables in IREE's CSV statistics.

The host evaluator is imported only on demand, because a scheduled program does not need it.
"""

import math
from collections.abc import Mapping, Sequence

from dispatchlens_analyses.model.program import Program
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.attributes import as_int

CommandRow = str  # One line of CSV, with the columns of `COMMAND_HEADER`.

COMMAND_HEADER = '"Depth","Command","Symbol","Length","Invocations","Workload","Operands","Resources"'

_NESTING_OPS = ("stream.cmd.serial", "stream.cmd.concurrent")
_TRANSFER_OPS = {"stream.cmd.fill": "fill", "stream.cmd.copy": "copy"}


def literal_integer(name: str, definitions: Mapping[str, Op]) -> int | None:
    """Returns the value of an SSA name if an `arith.constant` defines it. IREE's statistics fold nothing else."""
    definition = definitions.get(name)
    if definition is None or definition.name != "arith.constant":
        return None
    return as_int(definition.view.require("value"))


def scheduled_rows(parent: Op, definitions: Mapping[str, Op], depth: int = 0) -> list[CommandRow]:
    """Returns a row for each command inside a `stream.cmd.execute`. `definitions` has the op behind each SSA name."""
    rows = []
    for op in parent.body:
        if op.name in _NESTING_OPS:
            rows += scheduled_rows(op, definitions, depth + 1)
        elif op.name in _TRANSFER_OPS:
            view = op.view_or_none
            length = literal_integer(view.one("length"), definitions) if view else None
            rows.append(_transfer_row(depth, _TRANSFER_OPS[op.name], length))
        elif op.name == "stream.cmd.dispatch":
            rows += _scheduled_dispatch_rows(op, definitions, depth)
    return rows


def _scheduled_dispatch_rows(op: Op, definitions: Mapping[str, Op], depth: int) -> list[CommandRow]:
    """Returns a row for each entry point that a site names."""
    view = op.view_or_none
    if view is None:
        return [f'{depth},"dispatch",?,,?,?,?,?']
    workload = [literal_integer(name, definitions) for name in view.all("workload")]
    known_sizes = [size for size in workload if size is not None]
    invocations = math.prod(known_sizes) if len(known_sizes) == len(workload) else None
    operand_count = len(view.all("operand"))
    resource_count = len(view.all("resource"))
    return [
        _dispatch_row(depth, symbol, invocations, workload, operand_count, resource_count)
        for symbol in view.listed("entry_points")
    ]


def planned_rows(program: Program) -> dict[Op, list[CommandRow]]:
    """Returns the rows of each submission that a call makes, for the phases that have no `stream.cmd.execute`."""
    if not program.sites:
        return {}

    from dispatchlens_analyses.host.commands import Dispatch
    from dispatchlens_analyses.host.dry_runs import dry_run
    from dispatchlens_analyses.symbolic.nodes import product

    tables: dict[Op, list[CommandRow]] = {}
    for function in program.initializers + program.entry_points:
        for submission in dry_run(program, function).submissions:
            rows = []
            for command in submission.commands:
                if isinstance(command, Dispatch) and (site := program.site_of(command.op)):
                    sizes = command.grid or command.workload
                    operand_count = len(command.constants)
                    resource_count = len(command.bindings)
                    rows.append(_dispatch_row(0, site.symbol, product(sizes), sizes, operand_count, resource_count))
                elif command.ranges:
                    rows.append(_transfer_row(0, command.kind, command.ranges[0].range.length))
            tables[submission.op] = rows
    return tables


def _transfer_row(depth: int, kind: str, length: object) -> CommandRow:
    return f'{depth},"{kind}",,{_number(length)},,,,'


def _dispatch_row(
    depth: int, symbol: str, invocations: object, workload: Sequence[object], operand_count: int, resource_count: int
) -> CommandRow:
    escaped_symbol = symbol.replace('"', '""')
    sizes = ";".join(map(_number, workload))
    return f'{depth},"dispatch","{escaped_symbol}",,{_number(invocations)},"{sizes}",{operand_count},{resource_count}'


def _number(value: object) -> str:
    return str(value) if isinstance(value, int) else "?"
