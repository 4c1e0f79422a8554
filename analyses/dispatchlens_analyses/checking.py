"""Everything that is wrong with a module before it runs: the grammar's errors, sites that do not fit, and lints.

Findings come a list at a time, so that a caller can stop between them when the text changes.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from dispatchlens_analyses.findings import Finding
from dispatchlens_analyses.model.interfaces import site_mismatch
from dispatchlens_analyses.model.program import Program, program_of
from dispatchlens_analyses.model.sites import sites_in
from dispatchlens_grammar.checks import MISSING_EXECUTABLE, NOT_UNDERSTOOD, chunk_problems
from dispatchlens_grammar.interruption import checkpoint
from dispatchlens_grammar.scanning.scans import Problem
from dispatchlens_grammar.tree import Chunk, Op

# The lints bring in the evaluator and the statistics, which a command that only looks for errors does not wait for.
if TYPE_CHECKING:
    from dispatchlens_analyses.host.dry_runs import Inputs

# These say that we know less than we might, and not that the text is wrong.
_WARNING_CODES = (NOT_UNDERSTOOD, MISSING_EXECUTABLE)
# That IREE could not compile an op does not keep us from running it.
_LOGGED_ERROR = "logged-error"


def static_findings(chunk: Chunk) -> Iterator[list[Finding]]:
    """Yields what the text shows without a dry run: faults of syntax, names and types, and sites that do not fit."""
    if chunk.complaint and chunk.ops:
        yield [Finding(chunk.ops[0], "error", _LOGGED_ERROR, chunk.complaint)]
    for problems in chunk_problems(chunk):
        yield [_as_finding(problem) for problem in problems]
    if chunk.problems:
        return
    program = program_of(chunk)
    for function in program.functions:
        yield program.remember(function, "site errors", functools.partial(_site_errors, program, function))


def first_error(chunk: Chunk) -> Finding | None:
    """Returns the first of the static findings that is an error, and looks no further."""
    for findings in static_findings(chunk):
        for finding in findings:
            if finding.severity == "error" and finding.code != _LOGGED_ERROR:
                return finding
    return None


def lint_findings(
    chunk: Chunk, inputs: Inputs | None = None, disabled: Collection[str] = ()
) -> Iterator[list[Finding]]:
    """Yields what the lints find, except for those that are disabled. Text whose structure is broken is not linted."""
    from dispatchlens_analyses.lints.running import run_lints

    if not chunk.problems:
        yield from run_lints(program_of(chunk), inputs, disabled)


def _as_finding(problem: Problem) -> Finding:
    severity = "warning" if problem.code in _WARNING_CODES else "error"
    return Finding((problem.start, problem.end), severity, problem.code, problem.message)


def _site_errors(program: Program, function: Op) -> list[Finding]:
    errors = []
    for site in sites_in(function).values():
        checkpoint()
        for export in program.exports_at(site):
            message = site_mismatch(site.op, export)
            if message is not None and export.function is not None:
                errors.append(Finding(site.op, "error", "site-mismatch", message, [(export.function, "the kernel")]))
    return errors
