"""Emits a math function for several registers in lockstep.

Such a function is one long chain of instructions, and LLVM leaves chains in the order in which it gets them. The
processor looks only a few dozen instructions ahead, so it overlaps the chains only if their instructions alternate.
"""

from collections.abc import Callable, Sequence
from typing import cast

from dispatchlens_hal.compiler.emit.instructions import Instructions, Value, width_of

CHAINS = 4
"""How many chains hide each other's latency, and still fit the registers."""


class _Registers(list[Value]):
    """One value of each chain."""


class _Lockstep:
    """Stands in for `Instructions`, and appends each instruction once for each chain."""

    def __init__(self, code: Instructions, chains: int) -> None:
        self._code = code
        self._chains = chains

    def __getattr__(self, name: str) -> Callable[..., _Registers]:
        def for_each_chain(*operands: object) -> _Registers:
            columns = [operand if isinstance(operand, _Registers) else [operand] * self._chains for operand in operands]
            return _Registers(map(getattr(self._code, name), *columns))

        return for_each_chain


def in_lockstep(
    code: Instructions, function: Callable[[Instructions, Value], Value], values: Sequence[Value]
) -> list[Value]:
    """Returns a function of each of some f32 values of one width. A wide vector is one chain for each register."""
    lanes = code.target.lanes
    count = max(width_of(values[0]) // lanes, 1)
    registers = list(values)
    if count > 1:
        parts = [range(start, start + lanes) for start in range(0, count * lanes, lanes)]
        registers = [code.shuffle(value, value, part) for value in values for part in parts]
    results: list[Value] = []
    for start in range(0, len(registers), CHAINS):
        chains = _Registers(registers[start : start + CHAINS])
        results += function(cast(Instructions, _Lockstep(code, len(chains))), chains)
    while len(results) > len(values):
        results = [code.shuffle(low, high, range(2 * width_of(low))) for low, high in zip(results[::2], results[1::2])]
    return results
