"""Emits a math function for several registers in lockstep.

Such a function is one long chain of instructions. The processor looks only a few dozen instructions ahead, so it
overlaps several chains only if their instructions alternate.
"""

from collections.abc import Callable, Sequence
from typing import cast

from llvmlite import ir

from dispatchlens_hal.compiler.emit.instructions import Instructions, Value, width_of
from dispatchlens_hal.compiler.emit.memory import joined

CHAINS = 4
"""How many chains hide each other's latency, and still fit the registers."""


class _Registers(list[Value]):
    """One value of each chain."""


class _Lockstep:
    """Stands in for `Instructions`, and appends each instruction once for each chain."""

    def __init__(self, code: Instructions, chains: int) -> None:
        self._code = code
        self._chains = chains
        self.target = code.target

    def __getattr__(self, name: str) -> Callable[..., _Registers]:
        def for_each_chain(*operands: object) -> _Registers:
            columns = [operand if isinstance(operand, _Registers) else [operand] * self._chains for operand in operands]
            return _Registers(map(getattr(self._code, name), *columns))

        return for_each_chain

    def tied(self, values: _Registers) -> _Registers:
        code, register_class = self._code, self.target.vector_register_class
        if len(values) == 1 or register_class is None or width_of(values[0]) != self.target.lanes:
            return values
        types = [value.type for value in values]
        positions = range(len(values))
        constraints = ",".join([*(f"={register_class}" for _ in positions), *map(str, positions)])
        signature = ir.FunctionType(ir.LiteralStructType(types), types)
        together = code.asm(signature, "", constraints, values, side_effect=False)
        together.attributes.add("readnone")
        together.attributes.add("nounwind")
        return _Registers(code.extract_value(together, position) for position in positions)


def in_step(code: Instructions, value: Value) -> Value:
    """Returns a value that all chains compute before any uses it, by passing them through empty inline assembly.

    Where a chain needs many constants, LLVM would otherwise finish one chain after another, to save registers.
    """
    return code.tied(value) if isinstance(code, _Lockstep) else value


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
    return [joined(code, results[start : start + count]) for start in range(0, len(results), count)]
