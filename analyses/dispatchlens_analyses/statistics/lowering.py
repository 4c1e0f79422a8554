"""The allocations and commands that a call records, as plain data."""

from dispatchlens_analyses.host.commands import Allocated, Dispatch
from dispatchlens_analyses.host.dry_runs import Inputs, dry_run
from dispatchlens_analyses.host.values import Range
from dispatchlens_analyses.host.workgroups import stated_grid
from dispatchlens_analyses.lints.range_outside_resource import range_outside_resource
from dispatchlens_analyses.model.program import Program, function_name
from dispatchlens_analyses.statistics.report import Json, figures
from dispatchlens_analyses.symbolic.sizes import number_or_none
from dispatchlens_grammar.tree import Op


def lowering(program: Program, function: Op, inputs: Inputs | None = None) -> Json:
    found = dry_run(program, function, inputs)
    if found.failure:
        raise found.failure
    allocations = [event.allocation for event in found.events if isinstance(event, Allocated)]
    names = {allocation: f"buffer {number}" for number, allocation in enumerate(allocations)}
    names |= {each: f"input {number}" for number, each in enumerate(found.inputs)}

    def described(place: Range) -> Json:
        place = place.placed
        name = names.setdefault(place.allocation, f"{place.allocation.kind} {len(names)}")
        return {"buffer": name, **figures(offset=place.offset, bytes=place.length)}

    commands = []
    for number, submission in enumerate(found.submissions):
        for command in submission.commands:
            entry = {
                "kind": command.kind,
                "line": command.op.line,
                "submission": number,
                **figures(times=command.times),
            }
            entry["ranges"] = [{"access": bound.access, **described(bound.range)} for bound in command.ranges]
            if isinstance(command, Dispatch):
                site, grid = program.site_of(command.op), stated_grid(command)
                entry["symbol"] = site and site.symbol
                entry["constants"] = command.push_constants
                entry["workgroups"] = grid and [number_or_none(count) for count in grid]
            commands.append(entry)
    return {
        "schema": 1,
        "function": function_name(function),
        "symbols": found.symbols,
        "allocations": [
            {
                "name": names[each],
                "kind": "transient" if each.kind in ("transient", "staging") else "output",
                **figures(bytes=each.size),
            }
            for each in allocations
        ],
        "commands": commands,
        "warnings": list(
            dict.fromkeys(f"{flag.message} (line {flag.op.line})" for flag in range_outside_resource(found))
        ),
        "not_evaluated": list(dict.fromkeys(gap.with_line() for gap in found.gaps)),
    }
