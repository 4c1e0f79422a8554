"""What a module says about its devices, and what IREE's tools must be told to compile and run it."""

import shlex
from collections.abc import Sequence

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.model.executables import Export, exports_of, target_names
from dispatchlens_analyses.model.globs import matches
from dispatchlens_analyses.model.phases import executable_phase
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.rewrites.hosting import device_for
from dispatchlens_grammar.scanning.tables import OP
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.patterns import symbol_text

_AFFINITY_ATTRIBUTES = ("affinity", "stream.affinity", "stream.affinity.default")
_GPU_DRIVERS = ("hip", "cuda", "vulkan", "metal", "amdgpu")
_CPU_DRIVER = "local-sync"
_DEVICE_FLAGS = ("iree-hal-target-device", "iree-hal-target-backends")
IMPLIED_DEVICE = "device"  # The global that a module gets around an executable which had none.
LOCAL_CPU = ("--iree-hal-target-backends=llvm-cpu",)
HOST_PROCESSOR = "--iree-llvmcpu-target-cpu=host"

# The compiler cannot resume in the middle of the stream pipeline, so it is told the phase before.
_RESUMED_FROM = {"stream-tensor": "flow", "stream-async": "flow"}


def module_attributes(program: Program) -> dict[str, str]:
    """Returns the attributes of the outer module as text, without its name."""
    module = program.chunk.module
    view = module.view_or_none if module else None
    if view is None:
        return {}
    return {name: value for name, value in view.attributes.items() if name != "sym_name"}


def module_name(program: Program) -> str:
    """Returns the symbol of the outer module, or the name that IREE gives a module without one."""
    module = program.chunk.module
    return module.symbol if module and module.symbol else "module"


def device_globals(program: Program) -> list[Op]:
    """Returns the globals that declare the module's devices."""
    return [variable for variable in program.globals if _initial_value(variable).startswith("#hal.device.")]


def stated_devices(program: Program) -> list[str]:
    """Returns the value of each device global or, in a file without host code, the devices that its targets imply."""
    if program.sites or device_globals(program):
        return [_initial_value(variable) for variable in device_globals(program)]
    return list(dict.fromkeys(filter(None, map(device_for, _exports(program)))))


def only_affinity(program: Program) -> str | None:
    """Returns the affinity of the one device that a module cut from the program has, or None if it has not just one."""
    if not stated_devices(program):
        return None
    names = [variable.symbol or "" for variable in device_globals(program)] or [IMPLIED_DEVICE]
    return f"#hal.device.affinity<{symbol_text(*names)}>" if len(names) == 1 else None


def _exports(program: Program) -> list[Export]:
    return [export for executable in program.executables for export in exports_of(executable)]


def is_chosen_variant(variant: Op, target: str) -> bool:
    """Returns whether a glob matches the symbol, the backend or the format of a variant."""
    return any(matches(target, name) for name in target_names(variant))


def affinity_of(op: Op) -> str | None:
    """Returns the affinity that an op states, or else the innermost op around it."""
    for holder in (op, *op.ancestors()):
        view = holder.view_or_none
        if view is None:
            continue
        for name in _AFFINITY_ATTRIBUTES:
            if affinity := view.attribute(name):
                return affinity
    return None


def on_clause(op: Op) -> str:
    """Returns the ` on(...)` that puts a new op on the same device as this one. It is empty for the default device."""
    affinity = affinity_of(op)
    return f" on({affinity})" if affinity else ""


def compile_flags(program: Program, user_flags: Sequence[str] = ()) -> list[str]:
    """Returns the flags with which `iree-compile` finishes a program, or a module that was cut from it."""
    flags = []
    phase = _RESUMED_FROM.get(program.phase, program.phase)
    if phase == "hal" and any(export.function for export in _exports(program)):
        phase = executable_phase(program.executables)  # A benchmark's host code is ahead of its kernels.
    if phase != "input":
        # Without this, IREE drops the scheduled dispatches and reports nothing.
        flags.append(f"--compile-from={phase}")
    if not stated_devices(program) and "hal.device.targets" not in module_attributes(program):
        flags += target_flags(user_flags, may_be_host=False)
    return [*flags, *user_flags]


def target_flags(user_flags: Sequence[str], may_be_host: bool) -> list[str]:
    """Returns what a module that names no device needs beside the user's flags, which it never contradicts.

    The default device is the CPU. With `may_be_host`, that is this machine's, unless the flags say anything of it.
    """
    names = [flag.partition("=")[0] for flag in user_flags]
    if any(name.endswith(_DEVICE_FLAGS) for name in names):
        return []
    names_processor = any("llvmcpu-target-" in name for name in names)
    return [*LOCAL_CPU, HOST_PROCESSOR] if may_be_host and not names_processor else list(LOCAL_CPU)


def device_driver(program: Program) -> str:
    """Returns the `--device` for IREE's tools that fits the module's first device."""
    target = next(iter(stated_devices(program)), "")
    for driver in _GPU_DRIVERS:
        if f'target<"{driver}"' in target:
            return driver
    return _CPU_DRIVER


def runs_on_cpu(program: Program) -> bool:
    return device_driver(program) == _CPU_DRIVER


def device_flags(program: Program, driver: str | None = None) -> list[str]:
    """Returns a `--device` flag for each of the module's devices."""
    return [f"--device={driver or device_driver(program)}"] * max(len(device_globals(program)), 1)


def command_line(*words: str) -> str:
    """Returns a shell command, indented for the comment at the top of a file."""
    return "  " + shlex.join(words)


def _initial_value(variable: Op) -> str:
    view = variable.view_or_none
    if view is None:
        return ""
    return view.attribute("initial_value") or ""


def first_after_devices(program: Program) -> Op:
    """Returns the op before which a new global is declared. Its initializer needs the devices to be there already."""
    members = [op for op in program.declarations if op.kind == OP]
    devices = device_globals(program)
    if not devices:
        return members[0]
    if devices[-1] is members[-1]:
        raise ProgramError("a module that ends with a device is not instrumented; move it to the top", devices[-1])
    return members[members.index(devices[-1]) + 1]
