"""The GPUs that a module is compiled for."""

import re
from collections.abc import Iterator

from dispatchlens_analyses.model.executables import VARIANT
from dispatchlens_analyses.model.program import Program

# A device or an executable target starts with the name of its driver or its backend.
_TARGET_NAME = re.compile(r'<\s*"([\w-]+)"')
_ARCHITECTURE = re.compile(r'\b(?:target_)?arch = "([^"]+)"')
_GPU_NAMES = ("amdgpu", "cuda", "hip", "metal", "rocm", "vulkan", "webgpu")


def gpu_targets(program: Program) -> list[str]:
    """Returns each GPU that the module names, such as `gfx942 (rocm)`, or else its driver or format."""
    described: dict[str, None] = {}
    bare: dict[str, None] = {}
    for text in dict.fromkeys(_target_attributes(program)):
        _, *parts = _TARGET_NAME.split(program.chunk.expand(text))
        for name, configuration in zip(parts[::2], parts[1::2]):
            if not _is_gpu(name):
                continue
            if architecture := _ARCHITECTURE.search(configuration):
                described[f"{architecture[1]} ({name})"] = None
            else:
                bare[name] = None
    # Once the executables are binaries, only their formats are left.
    return list(described or bare) or sorted(filter(_is_gpu, program.executable_formats()))


def _is_gpu(name: str) -> bool:
    return name.partition("-")[0] in _GPU_NAMES


def _target_attributes(program: Program) -> Iterator[str]:
    """Yields the attributes in which the module, its devices and its variants state their targets."""
    module = program.chunk.module
    if module and (view := module.view_or_none):
        yield view.attribute("hal.device.targets") or ""
    for variable in program.globals:
        value = variable.view.attribute("initial_value") if variable.view_or_none else None
        if value and value.startswith("#hal.device."):
            yield value
    for executable in program.executables:
        for op in (executable, *executable.body):
            if op.name == VARIANT and op.view_or_none:
                yield op.view.attribute("target") or ""
