"""What the command processor needs and numba lacks: raw memory, atomics, indirect calls and the float mode.

numba and llvmlite are imported only when the loop is compiled, which the disk cache makes rare. Neither has types.
"""

import inspect
from collections.abc import Callable
from typing import Any

from dispatchlens_hal.device import processor_loop
from dispatchlens_native.objects import host_cpu

_MXCSR_FLUSH_BITS = 0x8040  # Flush-to-zero and denormals-are-zero, on x86.
_FPCR_FLUSH_BITS = 1 << 24  # Flush-to-zero, on Arm.
_NANOSECONDS_PER_SECOND = 10**9


class _Emitter:
    """Writes the LLVM IR of the intrinsics. Each public method is named for the function of the loop that it is."""

    def __init__(self, builder: Any) -> None:
        from llvmlite import ir
        from numba.core import cgutils

        self._builder = builder
        self._ir = ir
        self._cgutils = cgutils
        self._i32 = ir.IntType(32)
        self._i64 = ir.IntType(64)
        self._void = ir.VoidType()

    def word(self, address: Any, position: Any) -> Any:
        return self._builder.load_atomic(self._pointer(address, position), "acquire", processor_loop.WORD_BYTES)

    def set_word(self, address: Any, position: Any, value: Any) -> None:
        self._builder.store(value, self._pointer(address, position))

    def fetch_and_increment(self, address: Any, position: Any) -> Any:
        return self._builder.atomic_rmw("add", self._pointer(address, position), self._i64(1), "acq_rel")

    def exchange(self, address: Any, position: Any, value: Any) -> Any:
        return self._builder.atomic_rmw("xchg", self._pointer(address, position), value, "acq_rel")

    def call_stage(self, function: Any, *arguments: Any) -> None:
        self._call_address(function, *arguments)

    def call_without_arguments(self, function: Any) -> None:
        self._call_address(function)

    def read_clock(self, function: Any, clock_id: Any) -> Any:
        builder = self._builder
        timespec = self._cgutils.alloca_once(builder, self._i64, size=2)
        self._call_address(function, builder.trunc(clock_id, self._i32), timespec)
        seconds = builder.load(timespec)
        nanoseconds = builder.load(builder.gep(timespec, [self._i64(1)]))
        return builder.add(builder.mul(seconds, self._i64(_NANOSECONDS_PER_SECOND)), nanoseconds)

    def swap_float_mode(self, mode: Any) -> Any:
        triple = host_cpu()[0]
        if triple.startswith("x86_64"):
            return self._swap_mxcsr(mode)
        if triple.startswith(("aarch64", "arm64")):
            return self._swap_fpcr(mode)
        return mode

    def _swap_mxcsr(self, mode: Any) -> Any:
        builder = self._builder
        slot = self._cgutils.alloca_once(builder, self._i32)
        self._call_builtin("llvm.x86.sse.stmxcsr", self._void, slot)
        old_mode = builder.zext(builder.load(slot), self._i64)
        builder.store(builder.trunc(self._mode_to_set(mode, old_mode, _MXCSR_FLUSH_BITS), self._i32), slot)
        self._call_builtin("llvm.x86.sse.ldmxcsr", self._void, slot)
        return old_mode

    def _swap_fpcr(self, mode: Any) -> Any:
        old_mode = self._call_builtin("llvm.aarch64.get.fpcr", self._i64)
        self._call_builtin("llvm.aarch64.set.fpcr", self._void, self._mode_to_set(mode, old_mode, _FPCR_FLUSH_BITS))
        return old_mode

    def _mode_to_set(self, mode: Any, old_mode: Any, flush_bits: int) -> Any:
        builder = self._builder
        asks_to_flush = builder.icmp_signed("==", mode, self._i64(processor_loop.FLUSH_DENORMALS))
        return builder.select(asks_to_flush, builder.or_(old_mode, self._i64(flush_bits)), mode)

    def _pointer(self, address: Any, position: Any) -> Any:
        return self._builder.gep(self._builder.inttoptr(address, self._i64.as_pointer()), [position])

    def _call_address(self, address: Any, *arguments: Any) -> None:
        signature = self._ir.FunctionType(self._void, [argument.type for argument in arguments])
        self._builder.call(self._builder.inttoptr(address, signature.as_pointer()), arguments)

    def _call_builtin(self, name: str, result_type: Any, *arguments: Any) -> Any:
        signature = self._ir.FunctionType(result_type, [argument.type for argument in arguments])
        function = self._cgutils.get_or_insert_function(self._builder.module, signature, name)
        return self._builder.call(function, arguments)


def intrinsics() -> dict[str, object]:
    """Returns numba's intrinsic for each function that the loop only declares, by name."""
    return {
        name: _intrinsic(getattr(processor_loop, name), emit)
        for name, emit in vars(_Emitter).items()
        if not name.startswith("_")
    }


def _intrinsic(declaration: Callable[..., object], emit: Callable[..., Any]) -> Any:
    """Returns an intrinsic with the signature of a declaration, in which every `int` is a 64-bit word."""
    from numba import types
    from numba.extending import intrinsic

    declared = inspect.signature(declaration)
    has_result = declared.return_annotation is not None
    result_type = types.int64 if has_result else types.void
    signature = result_type(*[types.int64] * len(declared.parameters))

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        result = emit(_Emitter(builder), *arguments)
        return result if has_result else context.get_dummy_value()

    def resolve(_context: Any, *_operand_types: Any) -> Any:
        return signature, generate

    # numba counts the operands by the signature of this function.
    context_parameter = inspect.Parameter("context", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    vars(resolve)["__signature__"] = inspect.Signature([context_parameter, *declared.parameters.values()])
    return intrinsic(resolve)
