"""Which push constants a kernel's offsets and sizes are made of, and what the kernel assumes of them."""

import re
from typing import NamedTuple

from dispatchlens_analyses.model.executables import Export
from dispatchlens_analyses.model.promises import Promise, promises_of
from dispatchlens_grammar.tree import Op

Ordinals = tuple[int, ...]
"""The push constants that hold one value: its low word and, if it has 64 bits, its high word."""

_VALUE_NAME = re.compile(r"%[\w$.#-]+")
_CONSTANT_COUNT = re.compile(r"\b(?:push_)?constants = (\d+)")
_BINDING = "#hal.pipeline.binding<"
_WORKLOAD_ORDINAL = "iree_tensor_ext.dispatch.workload.ordinal"
_CASTS = ("arith.index_cast", "arith.index_castui", "arith.extui", "arith.extsi", "arith.trunci", _WORKLOAD_ORDINAL)


class PushConstants(NamedTuple):
    """The values that a kernel puts together from its push constants."""

    promises: list[tuple[Ordinals, Promise]]
    """The alternatives of all promises are in step: IREE writes one for each site that the kernel had."""
    workload: dict[int, Ordinals]
    """By the position of the workload operand."""
    high_words: set[int]


class LayoutSize(NamedTuple):
    """How many push constants and bindings a dispatch must give, whether or not the kernel uses them."""

    constants: int
    bindings: int


def layout_size(export: Export) -> LayoutSize:
    """Returns what the pipeline layout of an export states. Both counts are 0 without one."""
    text = export.op.anchor.chunk.expand(export.op.own_text()) if export.op else ""
    stated = _CONSTANT_COUNT.search(text)
    return LayoutSize(int(stated[1]) if stated else 0, text.count(_BINDING))


def push_constants_of(kernel: Op) -> PushConstants:
    """Follows the push constants through the casts, shifts and assumptions at the top of a kernel."""
    found = PushConstants([], {}, set())
    made_of: dict[str, Ordinals] = {}
    for op in kernel.body:
        operands = [made_of.get(name.removesuffix("#0"), ()) for name in _VALUE_NAME.findall(op.own_text())]
        results: list[Ordinals] = []
        if op.name == "hal.interface.constant.load":
            results = [(op.view.integer("ordinal"),)]
        elif op.name == "util.assume.int":
            results = operands
            found.promises.extend((each, promise) for each, promise in zip(operands, promises_of(op)) if each)
        elif op.name == "arith.ori" and all(operands):
            results = [tuple(sorted(set().union(*operands)))]
        elif op.name in (*_CASTS, "arith.shli"):
            results = operands[:1]
        made_of.update(zip(op.results, results))
        if op.name == "arith.shli":
            found.high_words.update(*results)
        elif op.name == _WORKLOAD_ORDINAL:
            found.workload[op.view.integer("ordinal")] = results[0] if results else ()
    return found
