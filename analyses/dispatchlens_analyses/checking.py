"""Everything that is wrong with a module before it runs: the grammar's errors, sites that do not fit, and lints."""

import contextlib
import functools
from collections.abc import Collection, Iterable, Iterator
from typing import TYPE_CHECKING

from dispatchlens_analyses.findings import Finding
from dispatchlens_analyses.model.executables import Export
from dispatchlens_analyses.model.program import Program, Site, program_of, sites_in
from dispatchlens_analyses.units import counted
from dispatchlens_grammar.checks import MISSING_EXECUTABLE, NOT_UNDERSTOOD, chunk_problems
from dispatchlens_grammar.document import Chunk
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.patterns import MalformedError
from dispatchlens_grammar.values.types import is_scalar, shaped_type, signless

if TYPE_CHECKING:
    from dispatchlens_analyses.host.dry_runs import Inputs


def static_findings(chunk: Chunk) -> Iterator[list[Finding]]:
    """Yields a list at a time, so that a caller can stop between them."""
    for problems in chunk_problems(chunk):
        yield [
            Finding(
                (each.start, each.end),
                "warning" if each.code in (NOT_UNDERSTOOD, MISSING_EXECUTABLE) else "error",
                each.code,
                each.message,
            )
            for each in problems
        ]
    program = program_of(chunk)
    for function in program.functions if not chunk.problems else ():
        yield program.remember(function, "site errors", functools.partial(_site_errors, program, function))


def first_error(chunk: Chunk) -> Finding | None:
    return next((finding for found in static_findings(chunk) for finding in found if finding.severity == "error"), None)


def lint_findings(
    chunk: Chunk, inputs: "Inputs | None" = None, disabled: Collection[str] = ()
) -> Iterator[list[Finding]]:
    """A lint flags an op once, however many calls reach it."""
    from dispatchlens_analyses.host.dry_runs import dry_run
    from dispatchlens_analyses.lints import LINTS
    from dispatchlens_analyses.lints.registry import Flag, Lint

    program, seen = program_of(chunk), set[tuple[str, Op]]()

    def new(lint: Lint, flags: Iterable[Flag]) -> Iterator[Finding]:
        for flag in flags:
            if (lint.name, flag.op) not in seen:
                seen.add((lint.name, flag.op))
                yield Finding(flag.op, flag.severity or lint.severity, lint.name, flag.message, flag.related, flag.fix)

    lints = [lint for lint in LINTS.values() if lint.name not in disabled] if not chunk.problems else []
    for lint in (each for each in lints if each.is_whole_program):
        yield list(new(lint, lint.check(program)))
    for function in (each for each in program.functions if lints and program.roots_reaching(each)[0] is each):
        found = dry_run(program, function, inputs)
        for lint in (each for each in lints if not each.is_whole_program):
            if lint.name not in found.memo:
                found.memo[lint.name] = list(lint.check(found))
            yield list(new(lint, found.memo[lint.name]))


def _site_errors(program: Program, function: Op) -> list[Finding]:
    found = []
    for site in sites_in(function).values():
        for export in program.exports_at(site):
            with contextlib.suppress(MalformedError):  # Its cost is then unknown, for that reason.
                if export.function and (message := _mismatch(site, export, export.function)):
                    found.append(Finding(site.op, "error", "site-mismatch", message, [(export.function, "the kernel")]))
    return found


def _mismatch(site: Site, export: Export, kernel: Op) -> str | None:
    view, name = site.op.view_or_none, export.reference
    kinds = [kind or "" for _, kind in kernel.regions[0].blocks[0].arguments]
    if not view or site.op.name not in ("stream.cmd.dispatch", "flow.dispatch"):
        return None
    stated = dict(view.typed_operands())
    scalars = [kind for operand in view.all("operand") if is_scalar(kind := stated.get(operand, ""))]
    bindings = len(view.all("resource"))
    if site.op.name == "flow.dispatch":
        bindings = (
            len(view.all("operand")) - len(scalars) + len(view.result_types) - sum(tie is not None for tie in view.ties)
        )
    if export.variant:
        for field, op_name, count, noun in (
            ("binding", "hal.interface.binding.subspan", bindings, "binding"),
            ("ordinal", "hal.interface.constant.load", len(scalars), "push constant"),
        ):
            used = [
                each.integer(field)
                for op in kernel.find(op_name)
                if (each := op.view_or_none) and each.attribute(field)
            ]
            if used and max(used) >= count and site.op.name != "flow.dispatch":
                return f"{name} uses {noun} {max(used)}, but the site gives only {count}"
        return None
    takes_bindings = [
        kind for kind in kinds if kind == "!stream.binding" or ((shaped := shaped_type(kind)) and shaped.access)
    ]
    wanted = [kind for kind in kinds if is_scalar(kind)]
    # Kernels that return tensors come from before bindings, and one with no arguments is a placeholder.
    if (
        not kinds
        or len(takes_bindings) + len(wanted) < len(kinds)
        or (not takes_bindings and site.op.name == "flow.dispatch")
    ):
        return None
    if len(takes_bindings) != bindings:
        return f"{name} takes {counted(len(takes_bindings), 'binding')}, but the site gives {bindings}"
    if list(map(signless, wanted)) != list(map(signless, scalars)):
        return f"{name} takes the operands ({', '.join(wanted)}), but the site gives ({', '.join(scalars)})"
    return None
