"""Reads the figures of a kernel from the LLVM IR, the assembly and the remarks that IREE's backends leave."""

import re
from collections import Counter
from typing import NamedTuple

# With these, LLVM says for each function how large its frame is, and what its register allocator has spilled.
REMARK_FLAGS = ("--pass-remarks-analysis=prolog", "--pass-remarks-missed=regalloc")

_VECTOR = re.compile(r"<(?:vscale x )?(\d+) x (?!ptr|i1>)\w+>")
_FLOAT_ARITHMETIC = re.compile(r"= (?:f(?:add|sub|mul|div|neg|cmp)\b|.*@llvm\.(?:fmuladd|fma|m..num|m..imum|sqrt)\.)")
_ACCESS = re.compile(r"(?:= load|^\s*store) |@llvm\.[\w.]*(?:load|store|gather|scatter)")
_SHARED_OR_PRIVATE = re.compile(r"addrspace\([35]\)")
_MATRIX_MNEMONIC = re.compile(
    r"^\s*((?:v_(?:s?mfma|s?wmma)|mma\.|wmma\.mma|wgmma\.mma|tdp|(?:bf|f|s|u|us)m(?:mla|opa)\b)[\w.]*)", re.MULTILINE
)
_VECTOR_REGISTER = re.compile(r"%[xyz]mm(\d+)|(?<![\w.%])[vqzdsh](\d{1,2})\b")
_FRAME_OR_SPILLS = re.compile(
    r"^remark: .*?: (?:(?P<bytes>\d+) stack bytes in function '(?P<name>.*)'|(?P<counts>.*)generated in function)",
    re.MULTILINE,
)
_SPILL_COUNT = re.compile(r"(\d+) (?:folded )?spills")
_PTX_TARGET = re.compile(r"^\.target (\w+)", re.MULTILINE)
_WORD_BYTES = 4


class Resources(NamedTuple):
    """What a kernel takes of the processor. A figure is None if the text does not give it."""

    registers: int | None = None
    spills: int | None = None
    stack_bytes: int | None = None
    shared_memory_bytes: int | None = None


def llvm_function(module: str, name: str) -> str | None:
    """Returns the definition of a function in LLVM IR."""
    pattern = rf'^define [^@\n]*@"?{re.escape(name)}"?\(.*?^}}$'
    found = re.search(pattern, module, re.MULTILINE | re.DOTALL)
    return found[0] if found else None


def assembly_function(assembly: str, name: str) -> str | None:
    """Returns the instructions of a function, in the assembly of a CPU or an AMD GPU, or in PTX."""
    symbol = re.escape(name)
    pattern = rf'^"?_?{symbol}"?:.*?(?=^\.?Lfunc_end|^\s*\.cfi_endproc)|^[^\n]*\.entry {symbol}\(.*?^}}'
    found = re.search(pattern, assembly, re.MULTILINE | re.DOTALL)
    return found[0] if found else None


def vector_width(function: str, is_gpu: bool) -> int:
    """Returns the lanes at which a function in LLVM IR does most of its float arithmetic.

    If it has none, or if each thread of a GPU runs it, that is the width of its widest access to a binding.
    """
    lines = function.splitlines()
    elements: Counter[int] = Counter()
    for lanes in map(_lanes, filter(_FLOAT_ARITHMETIC.search, () if is_gpu else lines)):
        elements[lanes] += lanes
    if elements:
        return elements.most_common(1)[0][0]
    accesses = (line for line in lines if _ACCESS.search(line) and not _SHARED_OR_PRIVATE.search(line))
    return max(map(_lanes, accesses), default=1)


def matrix_mnemonics(function: str) -> str | None:
    """Returns the matrix instructions in the assembly of a function."""
    return ", ".join(dict.fromkeys(_MATRIX_MNEMONIC.findall(function))) or None


def cpu_resources(function: str, remarks: str, name: str) -> Resources:
    """Returns the resources of a function from its assembly, and from what LLVM prints with `REMARK_FLAGS`."""
    instructions = "\n".join(line for line in function.splitlines() if not line.lstrip().startswith("."))
    registers = len({"".join(groups) for groups in _VECTOR_REGISTER.findall(instructions)})
    spills = 0
    for remark in _FRAME_OR_SPILLS.finditer(remarks):
        if remark["name"] == name:
            return Resources(registers, spills, int(remark["bytes"]))
        # The allocator's remark names no function, but comes just before the one on its frame.
        spills = sum(map(int, _SPILL_COUNT.findall(remark["counts"] or "")))
    return Resources(registers)


def amd_resources(assembly: str, name: str) -> Resources:
    """Returns the resources that the metadata at the end of an AMD GPU's assembly states for a kernel."""
    _, _, kernels = assembly.partition("amdhsa.kernels:")
    for kernel in re.split(r"^  - ", kernels, flags=re.MULTILINE):
        entries = dict(re.findall(r"^(?: {4})?\.(\w+): +'?([^'\n]+)", kernel, re.MULTILINE))
        if entries.get("name") == name:
            keys = ("vgpr_count", "vgpr_spill_count", "private_segment_fixed_size", "group_segment_fixed_size")
            return Resources(*(int(entries[key]) if key in entries else None for key in keys))
    return Resources()


def ptxas_flags(ptx: str) -> list[str]:
    """Returns the flags with which NVIDIA's assembler reports on some PTX."""
    return ["-v", *(f"-arch={target}" for target in _PTX_TARGET.findall(ptx)[:1])]


def nvidia_resources(report: str, name: str) -> Resources:
    """Returns the resources of a kernel from what `ptxas -v` prints. The shared memory is only the static part."""
    _, _, rest = report.partition(f"Compiling entry function '{name}'")
    section, _, _ = rest.partition("Compiling entry function")

    def number(pattern: str) -> int | None:
        found = re.search(pattern, section)
        return int(found[1]) if found else None

    stored = number(r"(\d+) bytes spill stores")
    return Resources(
        registers=number(r"Used (\d+) registers"),
        spills=None if stored is None else stored // _WORD_BYTES,
        stack_bytes=number(r"(\d+) bytes stack frame"),
        shared_memory_bytes=number(r"(\d+) bytes smem"),
    )


def _lanes(instruction: str) -> int:
    vector = _VECTOR.search(instruction)
    return int(vector[1]) if vector else 1
