"""What the command processor needs and numba lacks: raw memory, atomics, indirect calls and the float mode."""

import inspect
from collections.abc import Callable
from typing import Any

from dispatchlens_native.objects import host_cpu


def intrinsics() -> dict[str, Any]:
    from llvmlite import ir
    from numba import types
    from numba.core import cgutils
    from numba.extending import intrinsic

    from dispatchlens_hal.device import processor_loop

    i32, i64, void = ir.IntType(32), ir.IntType(64), ir.VoidType()

    def place(code: Any, address: Any, position: Any) -> Any:
        return code.gep(code.inttoptr(address, i64.as_pointer()), [position])

    def call(code: Any, function: Any, *arguments: Any) -> None:
        code.call(
            code.inttoptr(function, ir.FunctionType(void, [each.type for each in arguments]).as_pointer()), arguments
        )

    def read_clock(code: Any, function: Any, clock: Any) -> Any:
        time = cgutils.alloca_once(code, i64, size=2)
        call(code, function, code.trunc(clock, i32), time)
        return code.add(code.mul(code.load(time), i64(10**9)), code.load(code.gep(time, [i64(1)])))

    def swap_float_mode(code: Any, mode: Any) -> Any:
        def builtin(name: str, result: Any, *arguments: Any) -> Any:
            kind = ir.FunctionType(result, [each.type for each in arguments])
            return code.call(cgutils.get_or_insert_function(code.module, kind, name), arguments)

        def chosen(old: Any, flush_bits: int) -> Any:
            return code.select(code.icmp_signed("<", mode, i64(0)), code.or_(old, i64(flush_bits)), mode)

        if host_cpu()[0].startswith("x86_64"):
            slot = cgutils.alloca_once(code, i32)
            builtin("llvm.x86.sse.stmxcsr", void, slot)
            old = code.zext(code.load(slot), i64)
            code.store(code.trunc(chosen(old, 0x8040), i32), slot)
            builtin("llvm.x86.sse.ldmxcsr", void, slot)
            return old
        if host_cpu()[0].startswith(("aarch64", "arm64")):
            old = builtin("llvm.aarch64.get.fpcr", i64)
            builtin("llvm.aarch64.set.fpcr", void, chosen(old, 1 << 24))
            return old
        return mode

    def declared(name: str, emit: Callable[..., Any]) -> Any:
        stub = getattr(processor_loop, name)
        count, has_result = len(inspect.signature(stub).parameters), stub.__annotations__["return"] is not None

        def generate(context: Any, code: Any, signature: Any, arguments: Any) -> Any:
            result = emit(code, *arguments)
            return result if has_result else context.get_dummy_value()

        def typing(context: Any, *operands: Any) -> Any:
            return (types.int64 if has_result else types.void)(*[types.int64] * count), generate

        parameters = [
            inspect.Parameter(f"operand{n}", inspect.Parameter.POSITIONAL_OR_KEYWORD) for n in range(count + 1)
        ]
        typing.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return intrinsic(typing)

    emitters: dict[str, Callable[..., Any]] = {
        "word": lambda code, *at: code.load_atomic(place(code, *at), "acquire", 8),
        "set_word": lambda code, *at: code.store(at[2], place(code, *at[:2])),
        "fetch_and_add": lambda code, *at: code.atomic_rmw("add", place(code, *at), i64(1), "acq_rel"),
        "call_stage": call,
        "call_plain": call,
        "read_clock": read_clock,
        "swap_float_mode": swap_float_mode,
    }
    return {name: declared(name, emit) for name, emit in emitters.items()}
