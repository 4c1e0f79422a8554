"""The processor that a module names, as a target for our compiler."""

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.model.targets import StatedTarget, stated_targets
from dispatchlens_hal.compiler.target import X86_LEVELS, Caches, Target, host_caches
from dispatchlens_hal.iree.runners import Machine
from dispatchlens_native.objects import EMBEDDED_ELF, host_cpu

_ARCHITECTURES = {"x86_64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}
_BASELINE_CPUS = {"x86_64": "x86-64", "aarch64": "generic"}
# These decide whether code can run. LLVM lists many more, which compilers do not use unasked.
_DECISIVE_PREFIXES = ("sse", "ssse", "avx", "fma", "f16c", "bmi", "amx", "sve", "sme", "i8mm", "bf16", "dotprod")


def target_name(program: Program) -> str:
    """Returns what a module is compiled for, in words."""
    names = (_name_of(target) for target in stated_targets(program))
    return ", ".join(dict.fromkeys(names)) or "IREE's default target"


def _name_of(target: StatedTarget) -> str:
    return f"{target.cpu or 'generic'} ({_architecture(target.triple)})" if target.is_cpu else target.backend


def embedding_target(program: Program, threads: int) -> Target:
    """Returns the target of our kernels in a module. Raises `ProgramError` if they cannot go into it."""
    targets = stated_targets(program)
    if not targets or not all(target.is_cpu for target in targets):
        raise ProgramError("our kernels are for a module that names the llvm-cpu backend alone")
    if len({target._replace(op=targets[0].op) for target in targets}) > 1:
        raise ProgramError("the module names several processors, and our kernels are made for one")
    stated = targets[0]
    architecture = _architecture(stated.triple)
    if architecture not in _BASELINE_CPUS:
        raise ProgramError(f"our kernels are for x86-64 and AArch64, and the module is for {architecture}")

    # IREE's LLVM is newer than ours, and may know a processor that ours does not. Its features say enough.
    is_known = stated.cpu == host_cpu().name or stated.cpu in X86_LEVELS
    cpu = stated.cpu if is_known else _BASELINE_CPUS[architecture]
    switches = _switches(stated.features)
    if architecture == "aarch64":
        switches["reserve-x18"] = True  # Android, macOS and Windows keep this register for themselves.
    features = ",".join(f"{'+' if is_on else '-'}{name}" for name, is_on in switches.items())
    caches = host_caches() if stated.cpu == host_cpu().name else Caches()
    return Target(architecture + EMBEDDED_ELF, cpu, features, threads, caches=caches)


def why_not_runnable(program: Program) -> str | None:
    """Returns why this machine cannot run a module for the CPU, or None if it can."""
    host = host_cpu()
    host_switches = _switches(host.features)
    for target in stated_targets(program):
        if not target.is_cpu:
            continue
        if _architecture(target.triple) != _architecture(host.triple):
            return f"it is for {_architecture(target.triple)}, and this machine is {_architecture(host.triple)}"
        wanted = (name for name, is_on in _switches(target.features).items() if is_on)
        for name in wanted:
            if name.startswith(_DECISIVE_PREFIXES) and host_switches.get(name) is False:
                return f"it is for {target.cpu or 'a processor'} with {name}, which this machine lacks"
    return None


def is_emulated(program: Program, machine: Machine) -> bool:
    """Returns whether a machine that runs a module can only be emulating its processor, or says that it does."""
    if machine.says_emulated:
        return True
    if machine.architecture is None:
        return why_not_runnable(program) is not None
    stated = (target.triple for target in stated_targets(program) if target.is_cpu)
    return any(_family(triple) != _family(machine.architecture) for triple in stated)


def _family(architecture: str) -> str:
    """Returns a name that all versions of an instruction set share, in a triple and for `uname`."""
    return "arm" if architecture.startswith(("arm", "aarch64", "thumb")) else _architecture(architecture)


def _architecture(triple: str) -> str:
    name = triple.partition("-")[0]
    return _ARCHITECTURES.get(name, name)


def _switches(features: str) -> dict[str, bool]:
    """Returns whether each feature of a list such as `+avx,-fma` is on. The last mention counts."""
    return {feature[1:]: feature.startswith("+") for feature in features.split(",") if feature}
