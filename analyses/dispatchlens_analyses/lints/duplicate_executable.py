import hashlib
import re
from collections.abc import Iterator

from dispatchlens_analyses.lints.registry import Flag, lint
from dispatchlens_analyses.model.executables import exports_of
from dispatchlens_analyses.model.program import Program, own_cache
from dispatchlens_grammar.ops.tokens import without_noise
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.patterns import STRING, SYMBOL_PART, symbol_text

_NAMES = re.compile(rf"%[\w$.-]+|\^[\w$.-]+|{SYMBOL_PART}|sym_name = {STRING}|({STRING})|\s+")


def structure_of(op: Op) -> str:
    """Equal for ops that differ only in names, comments, locations and layout."""

    def digest() -> str:
        numbers: dict[str, str] = {}
        text = without_noise(op.source.decode("latin-1"))
        text = _NAMES.sub(
            lambda found: found[1] or ("" if found[0].isspace() else numbers.setdefault(found[0], f"%{len(numbers)};")),
            text,
        )
        return hashlib.blake2b(op.anchor.chunk.expand(text).encode("latin-1"), digest_size=16).hexdigest()

    return own_cache(op, "structure", digest)


@lint("duplicate-executable", "hint", is_whole_program=True)
def duplicate_executable(program: Program) -> Iterator[Flag]:
    """Two executables differ only in their names, so the same kernel is compiled and shipped twice."""
    firsts: dict[str, Op] = {}
    for executable in program.executables:
        if any(export.function for export in exports_of(executable)):
            first = firsts.setdefault(structure_of(executable), executable)
            if first is not executable:
                yield Flag(
                    executable, f"this is the same as {symbol_text(first.symbol or '')}", [(first, "the first one")]
                )
