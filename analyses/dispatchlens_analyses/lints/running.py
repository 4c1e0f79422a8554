"""Runs the lints over a program."""

from collections.abc import Collection, Iterable, Iterator

from dispatchlens_analyses.errors import LEFT_OUT
from dispatchlens_analyses.findings import Finding
from dispatchlens_analyses.host.dry_runs import DryRun, Inputs, dry_run
from dispatchlens_analyses.lints.registry import LINTS, CallLint, Flag, Lint, ProgramLint
from dispatchlens_analyses.model.program import Program
from dispatchlens_grammar.memoizing import memoized
from dispatchlens_grammar.tree import Op


def run_lints(program: Program, inputs: Inputs | None, disabled: Collection[str]) -> Iterator[list[Finding]]:
    """Yields what each lint finds in the program and in each call. A lint flags an op once, however often it runs."""
    flagged: set[tuple[str, Op]] = set()
    for lint, flags in _flags_by_lint(program, inputs, disabled):
        findings = []
        for flag in flags:
            if (lint.name, flag.op) not in flagged:
                flagged.add((lint.name, flag.op))
                severity = flag.severity or lint.severity
                findings.append(Finding(flag.op, severity, lint.name, flag.message, flag.related, flag.fix))
        yield findings


def _flags_by_lint(
    program: Program, inputs: Inputs | None, disabled: Collection[str]
) -> Iterator[tuple[Lint, Iterable[Flag]]]:
    enabled = [lint for lint in LINTS.values() if lint.name not in disabled]
    for lint in enabled:
        if isinstance(lint, ProgramLint):
            yield lint, lint.check(program)
    call_lints = [lint for lint in enabled if isinstance(lint, CallLint)]
    if not call_lints:
        return
    for function in program.functions:
        # A function that others call is checked as part of their calls, where its arguments are known.
        if program.is_root(function):
            call = dry_run(program, function, inputs)
            if any(gap.message == LEFT_OUT for gap in call.gaps):
                continue  # What seems to be missing may stand in the gap.
            for lint in call_lints:
                yield lint, _flags_in_call(call, lint)


@memoized
def _flags_in_call(call: DryRun, lint: CallLint) -> list[Flag]:
    return list(lint.check(call))
