"""Turns LLVM IR into object code, and loads that into this process.

Importing numba takes a second and llvmlite a twentieth of that, so what numba compiles is kept as object code.
"""

import functools
import threading
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm

from dispatchlens_native.cache import cached, digest, read_entry
from dispatchlens_native.numba_sources import Intrinsics, NumbaSource, Signature

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()

# llvmlite has no type annotations.
TargetMachine = Any
LlvmModule = Any

_CACHE_GROUP = "native"
_OPTIMIZATION_LEVEL = 2
_loading = threading.Lock()


class Cpu(NamedTuple):
    """A processor, in LLVM's words."""

    triple: str
    name: str
    features: str


class LoadedObject:
    """Object code in this process. Its addresses hold while this object lives."""

    def __init__(self, code: bytes) -> None:
        with _loading:
            self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine(*host_cpu()))
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()

    def address(self, name: str) -> int:
        """Returns the address of a function."""
        return int(self._engine.get_function_address(name))


class LoadedFunction(NamedTuple):
    """The address of a function, and the code that must be kept for as long as it may be called."""

    code: LoadedObject
    address: int


@functools.cache
def host_cpu() -> Cpu:
    """Returns the processor of this machine."""
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on every system.
        features = ""
    return Cpu(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def target_machine(triple: str, cpu: str, features: str) -> TargetMachine:
    """Returns LLVM's code generator for a processor, set up for code that `LoadedObject` can load."""
    if triple != host_cpu().triple:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    relocation = "static" if triple.startswith("x86") else "default"
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu, features, opt=_OPTIMIZATION_LEVEL, reloc=relocation, codemodel="jitdefault", jit=True
    )


def compile_object(source: str, machine: TargetMachine, entry: str | None = None) -> bytes:
    """Compiles a kernel's LLVM IR to object code.

    With `entry`, the source is a module of numba's instead. It gets LLVM's full pipeline, and keeps only that function
    and what it uses.
    """
    module = llvm.parse_assembly(source, llvm.create_context())
    module.triple = machine.triple
    module.data_layout = str(machine.target_data)
    if entry:
        _internalize(module, entry)
    module.verify()
    builder = _pass_builder(machine)
    passes = builder.getModulePassManager() if entry else _kernel_passes()
    passes.run(module, builder)
    return bytes(machine.emit_object(module))


def _internalize(module: LlvmModule, entry: str) -> None:
    """Hides every definition but `entry`, so that the unused ones, which call into Python, are dropped."""
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name != entry and not symbol.name.startswith("llvm."):
            symbol.linkage = "internal"


def _pass_builder(machine: TargetMachine) -> Any:
    options = llvm.create_pipeline_tuning_options(speed_level=_OPTIMIZATION_LEVEL)
    options.loop_unrolling = False
    options.loop_vectorization = False
    options.slp_vectorization = False
    return llvm.create_pass_builder(machine, options)


def _kernel_passes() -> Any:
    """Returns a short pipeline. Kernels arrive vectorized and hoisted, so the full one would only double the time."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.add_aggressive_dce_pass()
    return passes


@functools.cache
def code_generator_version() -> str:
    """Returns a digest of what decides object code besides the IR and the target: llvmlite, LLVM and this file."""
    return digest(llvmlite.__version__, str(llvm.llvm_version_info), Path(__file__).read_bytes())


def is_compiled(name: str, modules: Iterable[ModuleType], signature: Signature, extras: Intrinsics = dict) -> bool:
    """Returns whether `load_numba_function` would find its object code in the cache."""
    source = NumbaSource(name, modules, signature, extras)
    return read_entry(_CACHE_GROUP, _cache_key(source)) is not None


def load_numba_function(
    name: str, modules: Iterable[ModuleType], signature: Signature, extras: Intrinsics = dict
) -> LoadedFunction:
    """Compiles the function `name` and its helpers, which are all plain Python in `modules`, and loads it.

    `signature` gets `numba.types`. `extras` supplies the intrinsics that stand in for names in those modules.
    """
    source = NumbaSource(name, modules, signature, extras)

    def build() -> bytes:
        return compile_object(source.to_llvm(), target_machine(*host_cpu()), entry=name)

    code = LoadedObject(cached(_CACHE_GROUP, _cache_key(source), build))
    return LoadedFunction(code, code.address(name))


def _cache_key(source: NumbaSource) -> str:
    return digest(source.version(), code_generator_version(), *host_cpu())
