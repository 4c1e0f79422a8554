"""Turns LLVM IR into object code and loads it.

Importing numba takes a second and llvmlite a twentieth of that, so what numba compiles is kept as object code.
"""

import functools
import threading
import types
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from dispatchlens_native.cache import cached, digest, read_entry

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
# Kernels arrive vectorized and hoisted, and the full pipeline would only double the time that they take to compile.
_KERNEL_PASSES = ("sroa", "instruction_combine", "simplify_cfg", "aggressive_dce")
_loading = threading.Lock()


@functools.cache
def host_cpu() -> tuple[str, str, str]:
    """The triple, CPU name and features of this machine."""
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:
        features = ""
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), features


def target_machine(triple: str, cpu: str, features: str) -> Any:
    if triple != host_cpu()[0]:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    relocation = "static" if triple.startswith("x86") else "default"
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(cpu, features, opt=2, reloc=relocation, codemodel="jitdefault", jit=True)


def compile_object(source: str, machine: Any, entry: str | None = None) -> bytes:
    """Emits a kernel; or with `entry`, a module of numba's, in which all else is internal and goes if it is unused."""
    module = llvm.parse_assembly(source, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    if entry:
        for symbol in (*module.functions, *module.global_variables):
            if not symbol.is_declaration and symbol.name != entry and not symbol.name.startswith("llvm."):
                symbol.linkage = "internal"
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    passes = llvm.create_pass_builder(machine, options)
    manager = passes.getModulePassManager() if entry else llvm.create_new_module_pass_manager()
    for name in () if entry else _KERNEL_PASSES:
        getattr(manager, f"add_{name}_pass")()
    manager.run(module, passes)
    return bytes(machine.emit_object(module))


class LoadedObject:
    """Object code in this process. Its addresses hold while this object lives."""

    def __init__(self, code: bytes) -> None:
        with _loading:
            self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine(*host_cpu()))
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()

    def address(self, name: str) -> int:
        return int(self._engine.get_function_address(name))


def _key(name: str, modules: Iterable[types.ModuleType]) -> str:
    sources = (Path(str(module.__file__)).read_bytes() for module in modules)
    return digest(name, *sources, *host_cpu(), llvmlite.__version__)


def is_compiled(name: str, modules: Iterable[types.ModuleType]) -> bool:
    return read_entry("native", _key(name, modules)) is not None


def load_numba_function(
    name: str,
    modules: Iterable[types.ModuleType],
    signature: Callable[[Any], Any],
    extras: Callable[[], dict[str, Any]] = dict,
) -> tuple[LoadedObject, int]:
    """Compiles the function `name` and its helpers, all plain Python in `modules`, and gives its address.

    `signature` gets `numba.types`; `extras` supplies the intrinsics that stand in for names in those modules.
    """
    modules = list(modules)

    def build() -> bytes:
        import numba

        scope: dict[str, Any] = {}
        for module in modules:
            scope.update(vars(module))
        plain = {
            word: types.FunctionType(value.__code__, scope, word)
            for word, value in scope.items()
            if isinstance(value, types.FunctionType)
        }
        scope.update({word: numba.njit(function, error_model="numpy", _nrt=False) for word, function in plain.items()})
        scope.update(extras())
        compiled = numba.cfunc(signature(numba.types), error_model="numpy", _nrt=False)(plain[name])
        source = compiled.inspect_llvm().replace(compiled.native_name, name)
        return compile_object(source, target_machine(*host_cpu()), entry=name)

    loaded = LoadedObject(cached("native", _key(name, modules), build))
    return loaded, loaded.address(name)
