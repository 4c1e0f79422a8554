"""The errors that show without knowing what ops mean: syntax, names and stated types."""

from collections.abc import Iterator
from typing import NamedTuple

from dispatchlens_grammar.document import Chunk
from dispatchlens_grammar.errors import UnreadableOpError
from dispatchlens_grammar.names import Names, global_references
from dispatchlens_grammar.ops.registry import op_syntaxes, syntax_of
from dispatchlens_grammar.ops.tokens import REGION_MARK, tokenize, without_noise
from dispatchlens_grammar.scanning.driver import Problem
from dispatchlens_grammar.scanning.scanner import ALIAS, OP, RESOURCES
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.patterns import MalformedError, symbol_path, symbol_text

# The codes that are warnings. All others are errors.
NOT_UNDERSTOOD, MISSING_EXECUTABLE = "not-understood", "missing-executable"
# Dialects whose syntax hardly changes, so that text which does not fit is a slip and not another release's spelling.
_STABLE = ("arith.", "math.", "cf.", "func.", "scf.", "util.return", "util.call", "util.global.", "linalg.yield")
_SYMBOL_TABLES = ("builtin.module", "stream.executable", "flow.executable", "hal.executable", "hal.executable.variant")


class _Findings(NamedTuple):
    """What holds for a member wherever it is and whatever the other members are. Offsets leave out its shift."""

    problems: list[Problem]
    references: list[tuple[Op, str]]
    unbound: list[tuple[str, Problem]]


def chunk_problems(chunk: Chunk) -> Iterator[list[Problem]]:
    """Yields a list for each member, so that a caller can stop between them."""
    broken = [op for problem in chunk.problems if (op := chunk.op_at(problem.start))]
    yield list(chunk.problems)
    if any("deeper" in problem.message for problem in chunk.problems):
        return
    outside = [op for op in chunk.ops if chunk.module and op.kind != RESOURCES]
    yield [problem for op in outside for problem in _alias_problems(op)]
    yield _redefinitions(chunk.members) + _redefinitions([op for op in chunk.ops if op.kind == ALIAS])
    results = {name for member in chunk.members for name in member.results}
    for member in list(chunk.members):
        shift = member.anchor.shift
        findings = member.anchor.cache.get("problems")
        if findings is None:
            findings = member.anchor.cache["problems"] = _examine(member)
        unbound = [problem for name, problem in findings.unbound if name not in results]
        found = sorted(_moved(problem, shift) for problem in unbound + findings.problems)
        if not chunk.problems and not _is_fragment(chunk):
            found += [problem for op, reference in findings.references for problem in _symbol_problems(op, reference)]
        yield [problem for problem in found if not any(_is_in_own_text(problem, op) for op in broken)]


def _is_fragment(chunk: Chunk) -> bool:
    """A pass log may print one function without the module that holds its symbols."""
    return chunk.title is not None and chunk.module is None


def _is_in_own_text(problem: Problem, op: Op) -> bool:
    return op.start <= problem.start <= op.end and op.anchor.chunk.op_at(problem.start) is op


def _examine(member: Op) -> _Findings:
    names = Names(member)
    problems, references = names.problems, []
    for op in member.walk() if member.kind != RESOURCES else ():
        problems += _alias_problems(op)
        if op.name in _SYMBOL_TABLES:
            problems += _redefinitions(op.children())
        if op.kind != OP or not (syntax_of(op.name) or op.is_generic):
            problems += _bare_word_problems(op)
            continue
        try:
            view = op.view
        except MalformedError as error:
            problems += _unreadable(op, error)
            continue
        if view.syntax:
            named = (*view.listed("callee"), *view.listed("global"), *view.listed("entry_points"))
            references += [(op, reference) for reference in named if reference.startswith("@")]
    shift = member.anchor.shift
    unbound = [(name, _moved(problem, -shift)) for name, problem in names.unbound]
    return _Findings([_moved(problem, -shift) for problem in problems], references, unbound)


def _moved(problem: Problem, shift: int) -> Problem:
    return problem._replace(start=problem.start + shift, end=problem.end + shift)


def _bare_word_problems(op: Op) -> list[Problem]:
    """Only a region can have a default dialect, and with it ops that have no dot in their name."""
    if op.kind != OP or not op.name or "." in op.name or op.parent:
        return []
    return [Problem(*op.name_span, "syntax", f"expected an operation, not '{op.name[:40]}'")]


def _unreadable(op: Op, error: MalformedError) -> list[Problem]:
    tokens = tokenize(without_noise(op.own_text()))
    if not tokens and op.parent and op.parent.name in ("linalg.map", "linalg.reduce"):
        return []  # The short form of their body: `{ arith.addf }`.
    start, end = op.name_span
    place = error.token if isinstance(error, UnreadableOpError) else 0
    if place is None:
        start, end = op.end - 1, op.end
    elif place < len(tokens) and REGION_MARK not in tokens[:place]:
        offset, segment = next(op.own_segments())
        at = 0
        for token in tokens[: place + 1]:
            found = segment.find(token.encode("latin-1"), at)
            at = found + len(token) if found >= 0 else at
        start, end = (offset + found, offset + at) if found >= 0 else (start, end)
    is_listed = op.name in op_syntaxes() or (place is None and op.name.startswith(("arith.", "math.")))
    is_cut_short = place is None and (not tokens or tokens[-1] in (",", ":", "=", "->", "=>", "as", "to", "for"))
    if op.is_generic or (is_listed and (op.name.startswith(_STABLE) or is_cut_short)):
        return [Problem(start, end, "syntax", f"{op.name}: {error}")]
    message = f"this spelling of {op.name} is not understood ({error}), so what depends on it is unknown"
    return [Problem(start, end, NOT_UNDERSTOOD, message)]


def _alias_problems(op: Op) -> list[Problem]:
    chunk = op.anchor.chunk
    if chunk.title is not None:
        return []  # A pass log prints aliases only for the whole module.
    return [
        Problem(offset, offset + len(name), "undefined-alias", f"{name} is not defined")
        for offset, name in global_references(op)
        if name[0] != "@" and name not in chunk.aliases
    ]


def _redefinitions(ops: list[Op]) -> list[Problem]:
    seen, problems = set(), []
    is_list_of_aliases = all(op.kind == ALIAS for op in ops)
    for op in ops:
        name = op.name if is_list_of_aliases else op.symbol
        if name is None or not (is_list_of_aliases or syntax_of(op.name)):
            continue
        if name in seen:
            kind, spelled = ("alias", name) if is_list_of_aliases else ("symbol", symbol_text(name))
            problems.append(Problem(*op.symbol_span, f"redefined-{kind}", f"{spelled} is already defined"))
        seen.add(name)
    return problems


def _symbol_problems(op: Op, reference: str) -> list[Problem]:
    chunk, path = op.anchor.chunk, symbol_path(reference)
    trail = chunk.resolve(path, op)
    if len(trail) == len(path):
        return []
    # Sites of the first releases leave out the variant.
    if trail and any(path[-1] in chunk.symbols(variant) for variant in trail[0].children()) and len(path) == 2:
        return []
    start = next((offset for offset, text in global_references(op) if text == reference), op.name_span[0])
    where = f" in {symbol_text(*path[: len(trail)])}" if trail else ""
    message = f"{symbol_text(path[len(trail)])} is not defined{where}"
    # IREE accepts host code without its executables.
    is_host_only = not trail and reference in op.view.listed("entry_points")
    return [Problem(start, start + len(reference), MISSING_EXECUTABLE if is_host_only else "undefined-symbol", message)]
