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

EMBEDDED_ELF = "-unknown-unknown-eabi-elf"
"""Follows the architecture in the triple of the libraries that IREE's runtime loads by itself, on any system."""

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
    """Returns LLVM's code generator for a processor. Its code is for `LoadedObject`, or for IREE's linker."""
    if triple != host_cpu().triple:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    if triple.endswith(EMBEDDED_ELF):
        return llvm.Target.from_triple(triple).create_target_machine(
            cpu, features, opt=_OPTIMIZATION_LEVEL, reloc="pic", codemodel="small"
        )
    relocation = "static" if triple.startswith("x86") else "default"
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu, features, opt=_OPTIMIZATION_LEVEL, reloc=relocation, codemodel="jitdefault", jit=True
    )


def compile_object(source: str, machine: TargetMachine) -> bytes:
    """Compiles LLVM IR that needs little optimizing, such as a kernel's, to object code."""
    module = _parsed(source, machine)
    _kernel_passes().run(module, _pass_builder(machine))
    return bytes(machine.emit_object(module))


def _optimized(source: str, entry: str) -> str:
    """Runs LLVM's full pipeline on a module of numba's, and keeps only the function `entry` and what it uses."""
    machine = target_machine(*host_cpu())
    module = _parsed(source, machine)
    _internalize(module, entry)
    builder = _pass_builder(machine)
    builder.getModulePassManager().run(module, builder)
    return str(module)


def _parsed(source: str, machine: TargetMachine) -> LlvmModule:
    module = llvm.parse_assembly(source, llvm.create_context())
    module.triple = machine.triple
    module.data_layout = str(machine.target_data)
    module.verify()
    return module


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
    """Returns whether `load_numba_function` would do without numba."""
    source = NumbaSource(name, modules, signature, extras)
    return source.prebuilt_path.exists() or read_entry(_CACHE_GROUP, _cache_key(source)) is not None


def prebuild(name: str, modules: Iterable[ModuleType], signature: Signature) -> Path:
    """Writes the LLVM IR of a function into this package, and returns its path. It serves any 64-bit processor."""
    source = NumbaSource(name, modules, signature, dict)
    if not source.prebuilt_path.exists():
        source.prebuilt_path.write_text(_optimized(source.to_llvm(), name), "utf-8")
    return source.prebuilt_path


def load_numba_function(
    name: str, modules: Iterable[ModuleType], signature: Signature, extras: Intrinsics = dict
) -> LoadedFunction:
    """Compiles the function `name` and its helpers, which are all plain Python in `modules`, and loads it.

    `signature` gets `numba.types`. `extras` supplies the intrinsics that stand in for names in those modules.
    """
    source = NumbaSource(name, modules, signature, extras)

    def build() -> bytes:
        prebuilt = source.prebuilt_path
        llvm_ir = prebuilt.read_text("utf-8") if prebuilt.exists() else _optimized(source.to_llvm(), name)
        return compile_object(llvm_ir, target_machine(*host_cpu()))

    code = LoadedObject(cached(_CACHE_GROUP, _cache_key(source), build))
    return LoadedFunction(code, code.address(name))


def _cache_key(source: NumbaSource) -> str:
    return digest(source.version(), code_generator_version(), *host_cpu())
