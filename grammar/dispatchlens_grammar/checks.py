"""Finds the errors that show without knowing what ops mean: those of syntax, names and stated types."""

from collections.abc import Iterator
from typing import NamedTuple

from dispatchlens_grammar.errors import MalformedError, UnreadableOpError
from dispatchlens_grammar.interruption import checkpoint
from dispatchlens_grammar.names import Names, UnboundName, global_references
from dispatchlens_grammar.ops.registry import op_syntaxes, syntax_of
from dispatchlens_grammar.ops.spellings import GAP
from dispatchlens_grammar.ops.tokens import tokenize, without_noise
from dispatchlens_grammar.positions import Span
from dispatchlens_grammar.scanning.driver import TOO_DEEP_MESSAGE
from dispatchlens_grammar.scanning.scans import SYNTAX, Problem
from dispatchlens_grammar.scanning.tables import ALIAS, OP, RESOURCES
from dispatchlens_grammar.tree import Chunk, Op
from dispatchlens_grammar.values.marks import REGION_MARK
from dispatchlens_grammar.values.patterns import symbol_path, symbol_text

# These codes are warnings. All others are errors.
NOT_UNDERSTOOD = "not-understood"
MISSING_EXECUTABLE = "missing-executable"

# The syntax of these ops hardly changes, so text that does not fit is a slip and not another release's spelling.
_STABLE_OPS = ("arith.", "math.", "cf.", "func.", "scf.", "util.return", "util.call", "util.global.", "linalg.yield")
# No op ends in one of these tokens, in any release.
_DANGLING_TOKENS = (",", ":", "=", "->", "=>", "as", "to", "for")
# The body of these ops may be just the name of an op: `{ arith.addf }`.
_OPS_WITH_SHORT_BODIES = ("linalg.map", "linalg.reduce")
_SYMBOL_TABLES = ("builtin.module", "stream.executable", "flow.executable", "hal.executable", "hal.executable.variant")
_FIELDS_WITH_REFERENCES = ("callee", "global", "entry_points")
_LONGEST_WORD_IN_A_MESSAGE = 40


class _SymbolUse(NamedTuple):
    user: Op
    reference: str


class _MemberCheck(NamedTuple):
    """What holds for a member wherever it is and whatever the other members are. Offsets leave out its shift."""

    problems: list[Problem]
    unbound: list[UnboundName]
    symbol_uses: list[_SymbolUse]


def chunk_problems(chunk: Chunk) -> Iterator[list[Problem]]:
    """Yields the problems of a chunk, in a list for each member, so that a caller can stop between them."""
    broken_ops = [op for problem in chunk.problems if (op := chunk.op_at(problem.start))]
    yield list(chunk.problems)
    if any(problem.message == TOO_DEEP_MESSAGE for problem in chunk.problems):
        return
    yield _undefined_aliases_outside_members(chunk)
    yield _redefined_symbols(chunk.members) + _redefined_aliases(chunk.ops)
    member_results = {name for member in chunk.members for name in member.results}
    for member in list(chunk.members):
        problems = _member_problems(member, member_results)
        # Whatever else is wrong with an op that the scanner complains about is likely to follow from that.
        yield [problem for problem in problems if not _is_in_own_text(problem, broken_ops)]


def _member_problems(member: Op, member_results: set[str]) -> list[Problem]:
    """Returns the problems of a member, given the results of all members, which each of them may use."""
    anchor = member.anchor
    if "problems" not in anchor.cache:
        anchor.cache["problems"] = _check_member(member)
    check: _MemberCheck = anchor.cache["problems"]
    is_one_op_of_a_log = anchor.chunk.complaint is not None
    undefined = [use.problem for use in check.unbound if use.name not in member_results and not is_one_op_of_a_log]
    problems = sorted(problem.moved(anchor.shift) for problem in undefined + check.problems)
    if _has_all_its_symbols(anchor.chunk):
        for use in check.symbol_uses:
            problems += _undefined_symbol(use)
    return problems


def _has_all_its_symbols(chunk: Chunk) -> bool:
    """Returns False if an error may hide a symbol, or if members are left out."""
    return not chunk.problems and not chunk.is_excerpt


def _is_in_own_text(problem: Problem, ops: list[Op]) -> bool:
    """Returns whether a problem is in one of the ops, and not in an op inside that."""
    return any(op.start <= problem.start <= op.end and op.anchor.chunk.op_at(problem.start) is op for op in ops)


def _check_member(member: Op) -> _MemberCheck:
    if member.kind == RESOURCES:
        return _MemberCheck([], [], [])
    names = Names(member)
    problems = list(names.problems)
    symbol_uses: list[_SymbolUse] = []
    for op in member.walk():
        checkpoint()
        problems += _undefined_aliases(op)
        if op.name in _SYMBOL_TABLES:
            problems += _redefined_symbols(op.children())
        if op.kind != OP:
            continue
        if not syntax_of(op.name) and not op.is_generic:
            problems += _bare_word(op)
            continue
        try:
            symbol_uses += _symbol_uses(op)
        except MalformedError as error:
            problems += _unreadable_op(op, error)
    unshift = -member.anchor.shift
    return _MemberCheck(
        [problem.moved(unshift) for problem in problems],
        [UnboundName(use.name, use.problem.moved(unshift)) for use in names.unbound],
        symbol_uses,
    )


def _symbol_uses(op: Op) -> list[_SymbolUse]:
    """Returns the symbols that an op needs. Raises `MalformedError` if the op cannot be read."""
    view = op.view
    if view.syntax is None:
        return []
    uses = []
    for field in _FIELDS_WITH_REFERENCES:
        for reference in view.listed(field):
            if reference.startswith("@"):
                uses.append(_SymbolUse(op, reference))
    return uses


def _bare_word(op: Op) -> list[Problem]:
    """Refuses a name without a dialect at the top level. Only a region can have a default dialect."""
    if not op.name or "." in op.name or op.parent:
        return []
    return [Problem(*op.name_span, SYNTAX, f"expected an operation, not '{op.name[:_LONGEST_WORD_IN_A_MESSAGE]}'")]


def _unreadable_op(op: Op, error: MalformedError) -> list[Problem]:
    """Returns an error if an op's text is surely wrong, and a warning if it may be another release's spelling."""
    tokens = tokenize(without_noise(op.own_text()))
    if not tokens and op.parent and op.parent.name in _OPS_WITH_SHORT_BODIES:
        return []
    position = error.token if isinstance(error, UnreadableOpError) else 0
    span = Span(op.end - 1, op.end) if position is None else _token_span(op, tokens, position)
    if _is_surely_wrong(op, tokens, ends_too_early=position is None):
        return [Problem(*span, SYNTAX, f"{op.name}: {error}")]
    message = f"this spelling of {op.name} is not understood ({error}), so what depends on it is unknown"
    return [Problem(*span, NOT_UNDERSTOOD, message)]


def _is_surely_wrong(op: Op, tokens: list[str], ends_too_early: bool) -> bool:
    if op.is_generic:
        return True
    if op.name not in op_syntaxes():
        # Only the rule for the rest of its dialect has been tried, which may not be the op's syntax.
        return ends_too_early and op.name.startswith(("arith.", "math."))
    is_cut_short = ends_too_early and (not tokens or tokens[-1] in _DANGLING_TOKENS)
    return is_cut_short or op.name.startswith(_STABLE_OPS)


def _token_span(op: Op, tokens: list[str], position: int) -> Span:
    """Returns where one of an op's tokens is, if that is before its first region. Otherwise it is the op's name."""
    if position >= len(tokens) or REGION_MARK in tokens[:position]:
        return op.name_span
    offset, text = op.own_segments()[0]
    start = -1
    end = 0
    for token in tokens[: position + 1]:
        start = text.find(token.encode("latin-1"), end)
        if start >= 0:
            end = start + len(token)
    return Span(offset + start, offset + end) if start >= 0 else op.name_span


def _undefined_aliases_outside_members(chunk: Chunk) -> list[Problem]:
    """Checks the module op and the definitions of aliases. Without a module op, those are members themselves."""
    if chunk.module is None:
        return []
    return [problem for op in chunk.ops if op.kind != RESOURCES for problem in _undefined_aliases(op)]


def _undefined_aliases(op: Op) -> list[Problem]:
    chunk = op.anchor.chunk
    if chunk.title is not None or chunk.is_excerpt:
        return []  # A log prints aliases only for the whole module.
    return [
        Problem(offset, offset + len(name), "undefined-alias", f"{name} is not defined")
        for offset, name in global_references(op)
        if not name.startswith("@") and name not in chunk.aliases
    ]


def _redefined_aliases(ops: list[Op]) -> list[Problem]:
    seen = set()
    problems = []
    for op in ops:
        if op.kind != ALIAS:
            continue
        if op.name in seen:
            problems.append(Problem(*op.name_span, "redefined-alias", f"{op.name} is already defined"))
        seen.add(op.name)
    return problems


def _redefined_symbols(ops: list[Op]) -> list[Problem]:
    """Checks the ops of one symbol table. An unknown op is left out, since its symbol may be a reference."""
    seen = set()
    problems = []
    for op in ops:
        if op.symbol is None or not syntax_of(op.name):
            continue
        if op.symbol in seen:
            message = f"{symbol_text(op.symbol)} is already defined"
            problems.append(Problem(*op.symbol_span, "redefined-symbol", message))
        seen.add(op.symbol)
    return problems


def _undefined_symbol(use: _SymbolUse) -> list[Problem]:
    chunk = use.user.anchor.chunk
    path = symbol_path(use.reference)
    definitions = chunk.resolve(path, use.user)
    if definitions and definitions[0].holds_any((GAP,)):
        return []
    if len(definitions) == len(path) or _leaves_out_the_variant(chunk, path, definitions):
        return []
    message = f"{symbol_text(path[len(definitions)])} is not defined"
    if definitions:
        message += f" in {symbol_text(*path[: len(definitions)])}"
    # IREE accepts host code without its executables.
    is_executable = not definitions and use.reference in use.user.view.listed("entry_points")
    code = MISSING_EXECUTABLE if is_executable else "undefined-symbol"
    start = _reference_offset(use)
    return [Problem(start, start + len(use.reference), code, message)]


def _leaves_out_the_variant(chunk: Chunk, path: tuple[str, ...], definitions: list[Op]) -> bool:
    """Returns whether a reference is `@executable::@export` for an export in a variant, as the first releases write."""
    if len(path) != 2 or not definitions:
        return False
    return any(path[1] in chunk.symbols(variant) for variant in definitions[0].children())


def _reference_offset(use: _SymbolUse) -> int:
    for offset, text in global_references(use.user):
        if text == use.reference:
            return offset
    return use.user.name_span.start
