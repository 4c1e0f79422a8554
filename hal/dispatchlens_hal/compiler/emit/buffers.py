"""A stage's arguments, and where they say that each buffer lies."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from dispatchlens_analyses.kernels.ir import Buffer, Load
from dispatchlens_analyses.symbolic.nodes import Node, bounds
from dispatchlens_hal.compiler.emit import memory
from dispatchlens_hal.compiler.emit.instructions import I8, I64, POINTER, VOID, Literal, Value
from dispatchlens_hal.compiler.emit.values import Values
from dispatchlens_hal.compiler.stages import Arena, Scratch
from dispatchlens_hal.synthetic import fill_synthetic

_CONSTANT_ALIGNMENT = 64


class StageArguments(NamedTuple):
    """What the device passes to the function of a stage."""

    bindings: Value  # An array with the address of each binding.
    parameters: Value  # An array of 64-bit words: the workgroup count, and then the push constants.
    workgroup: Value
    private_arena: Value
    shared_arena: Value
    probe_area: Value
    thread: Value
    kept_arena: Value = None  # Our device puts its address before those of the bindings instead.


STAGE_TYPE = ir.FunctionType(VOID, [POINTER, POINTER, I64, POINTER, POINTER, POINTER, I64])


class Buffers:
    """Emits the addresses of the buffers that a stage uses."""

    def __init__(self, values: Values, arguments: StageArguments, scratch: Scratch) -> None:
        self._values = values
        self._code = values.code
        self._bindings = arguments.bindings
        self._arenas = {
            Arena.PRIVATE: arguments.private_arena,
            Arena.SHARED: arguments.shared_arena,
            Arena.KEPT: arguments.kept_arena,
        }
        if arguments.kept_arena is None and scratch.kept_bytes != 0:
            before_bindings = self._code.element(self._bindings, self._code.index(-1), POINTER)
            self._arenas[Arena.KEPT] = self._code.load(before_bindings, typ=POINTER)
        self._placements = scratch.placements
        self._bases: dict[Buffer, Value] = {}

    def locate(self, buffers: Iterable[Buffer]) -> None:
        """Computes once, at the start of the stage, the address of each buffer that does not move within it."""
        for buffer in buffers:
            offset = buffer.offset
            moves = isinstance(offset, Node) and (bool(offset.free) or offset.is_data)
            if not moves:
                self._bases[buffer] = self.base_of(buffer)

    def base_of(self, buffer: Buffer) -> Value:
        """Returns the address of a buffer's first element."""
        code = self._code
        if buffer in self._bases:
            return self._bases[buffer]
        if buffer.binding is not None:
            binding = code.load(code.element(self._bindings, code.index(buffer.binding), POINTER), typ=POINTER)
            return code.element(binding, self._values.value(buffer.offset), I8)
        if buffer.data is not None:
            data = buffer.data()
            return self._global_constant(data if len(data) == buffer.byte_length else _stand_in_for(buffer))
        if buffer not in self._placements:
            return code.slot(memory.storage_type(buffer.element))
        placement = self._placements[buffer]
        return code.element(self._arenas[placement.arena], self._values.value(placement.offset), I8)

    def address_of(self, access: Load) -> Value:
        """Returns the address of the element that a flattened access names, or a vector of them."""
        base = self.base_of(access.buffer)
        position = self._values.value(access.args[0])
        return self._code.element(base, position, memory.storage_type(access.type))

    def _global_constant(self, data: bytes) -> Value:
        module = self._code.module
        array_type = ir.ArrayType(I8, len(data))
        constant = ir.GlobalVariable(module, array_type, f"constant{len(module.globals)}")
        constant.initializer = ir.Constant(array_type, bytearray(data))
        constant.linkage = "private"
        constant.global_constant = True
        constant.align = _CONSTANT_ALIGNMENT
        return Literal(POINTER, constant.get_reference())


def _stand_in_for(buffer: Buffer) -> bytes:
    """Returns synthetic weights for a constant whose data was elided from the text."""
    data = np.empty(bounds(buffer.byte_length).low, np.uint8)
    fill_synthetic(data, buffer.element, [bounds(size).low for size in buffer.shape], 0, is_weight=True)
    return data.tobytes()
