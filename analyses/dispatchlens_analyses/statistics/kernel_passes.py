"""The passes of a log that changed each kernel, and what the kernel was like after each."""

import math
import re
from collections import Counter
from collections.abc import Iterator

from msgspec import Struct, field

from dispatchlens_analyses.model.kernel_histories import Log, Version, expanded
from dispatchlens_grammar.document import Document
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.positions import Line
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.types import shaped_type, storage_bits

_VECTOR_TYPE = re.compile(r"\bvector<((?:\[?\d+\]?x)*)(\w+)>")
_INDEX_BITS = 64
_NUMBER = re.compile(r"\d+")


class KernelPass(Struct, frozen=True, kw_only=True):
    """A kernel after a pass that changed it."""

    chunk: int
    """The number of the dump, as `--chunk` takes it."""
    line: Line
    """The line of the dump's header."""
    name: str = field(name="pass")
    """The pass."""
    ops: int
    """How many ops the kernel has."""
    op_counts: dict[str, int]
    """How many it has of each name."""
    largest_vector: str | None
    """The type of its vector with the most bits, or null if it has no vector."""
    stack_bytes: int | None
    """The bytes of its `memref.alloca` ops. It is null for a dynamic size, and in the LLVM or SPIR-V dialect."""


class KernelPasses(Struct, frozen=True, kw_only=True):
    """The history of one kernel."""

    name: str
    """The name of its export."""
    passes: list[KernelPass]
    """Its first dump, and each that differs from the one before."""


def kernel_passes(document: Document) -> list[KernelPasses]:
    """Returns the history of each kernel in a pass log. Any other file has none."""
    log = Log(document)
    histories = (KernelPasses(name=name, passes=list(_changes(log, name))) for name in log.names)
    return [history for history in histories if history.passes]


def _changes(log: Log, name: str) -> Iterator[KernelPass]:
    previous = None
    for dump in log.mentions(name):
        version = log.version_in(dump, name)
        if version is None or version.export.function is None:
            continue
        # The function alone counts, since a dump of just the function leaves out what stands beside it.
        text = " ".join(expanded(version.export.function).split())
        if text != previous:
            yield _after_pass(log, version, version.export.function, text)
        previous = text


def _after_pass(log: Log, version: Version, function: Op, text: str) -> KernelPass:
    counts = Counter(op.name for op in function.walk() if op is not function)
    largest = max(_VECTOR_TYPE.finditer(text), key=_bit_count, default=None)
    return KernelPass(
        chunk=version.number,
        line=Line(log.line_of(version.dump)),
        name=log.header(version.dump, version.export.name).name,
        ops=counts.total(),
        op_counts=dict(counts.most_common()),
        largest_vector=largest[0] if largest else None,
        stack_bytes=None if version.is_translated else _stack_bytes(function),
    )


def _bit_count(vector: re.Match[str]) -> int:
    element_bits = _NUMBER.search(vector[2])
    return math.prod(map(int, _NUMBER.findall(vector[1]))) * (int(element_bits[0]) if element_bits else _INDEX_BITS)


def _stack_bytes(function: Op) -> int | None:
    total = 0
    for op in function.find("memref.alloca"):
        try:
            shaped = shaped_type(op.view.result_types[0])
            if shaped is None or shaped.dynamic_count:
                return None
            total += math.prod(size or 0 for size in shaped.shape) * storage_bits(shaped.element) // 8
        except MalformedError:
            return None
    return total
