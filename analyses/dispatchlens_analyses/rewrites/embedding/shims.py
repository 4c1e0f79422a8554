"""The executable that stands for a kernel in object code. Each of its exports only calls a function of the object."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.kernels.encodings import lies_as_in_iree
from dispatchlens_analyses.model.executables import Export
from dispatchlens_analyses.rewrites.mlir_text import block
from dispatchlens_analyses.symbolic.nodes import Index

_SPAN = "memref<1xi8>"  # Only its address is used.


class Area(StrEnum):
    """Memory that the host code gives a kernel beside the site's own bindings."""

    SHARED = "shared"  # It passes values from one entry to the next, during one execution of a site.
    SLOTS = "slots"  # It has a part for each workgroup, where the stack would be too small.
    KEPT = "kept"  # It holds what is made of a site's weights when the module is loaded.


class Entry(NamedTuple):
    """A function of the object, which is one dispatch.

    It takes a base and an offset for each binding and then each area, the push constants, and the number of the
    workgroup. It uses no workgroup-local memory, of which IREE's runtime may have none.
    """

    symbol: str
    workgroups: int
    bindings: Sequence[int]
    """The positions of the site's bindings that it uses."""
    areas: Sequence[Area]
    constants: Sequence[int]
    """The positions of the site's push constants that it uses."""
    stack_bytes: int
    """The scratch memory that it takes from the stack, if it has no slots."""
    runs_at_load: bool


class ObjectKernel(NamedTuple):
    """A kernel in object code. Its entries run one after another, and its sizes may depend on the push constants."""

    name: str
    entries: Sequence[Entry]
    shared_bytes: Index
    slots_bytes: Index
    kept_bytes: int

    @property
    def file_name(self) -> str:
        return f"{self.name}.o"


def check_portable(export: Export) -> None:
    """Raises `ProgramError` with the reason unless our code can take the place of an export's kernel."""
    kernel = export.kernel
    assert export.function
    if kernel.uses_grid:
        raise ProgramError("its kernel is written for its own workgroups", export.function)
    if kernel.ring:
        raise ProgramError("its kernel is instrumented", export.function)
    if kernel.elided:
        raise ProgramError("a constant in its kernel is elided", kernel.elided[0])
    spans = (op for op in export.function.walk() if op.name == "stream.binding.subspan")
    if not all(lies_as_in_iree(span.anchor.chunk.expand(span.own_text())) for span in spans):
        raise ProgramError(
            "the layout of an operand is left to IREE's code generator, or to the processor", export.function
        )


def shim_executable(name: str, entries: Sequence[Entry], object_files: Sequence[str]) -> str:
    """Returns a `stream.executable` with an export for each entry. IREE links it with the files."""
    exports = [_export(entry) for entry in entries]
    functions = [text for entry in entries for text in _functions(entry, object_files)]
    return block(f"stream.executable private @{name}", [*exports, block("builtin.module", functions)])


def export_name(entry: Entry) -> str:
    """Returns the name under which IREE's tools report an entry."""
    return f"{entry.symbol}_shim"


def _export(entry: Entry) -> str:
    lines = [
        f"%count = arith.constant {entry.workgroups} : index",
        "%one = arith.constant 1 : index",
        "stream.return %count, %one, %one : index, index, index",
    ]
    return block(f"stream.executable.export public @{export_name(entry)} workgroups() -> (index, index, index)", lines)


def _functions(entry: Entry, object_files: Sequence[str]) -> list[str]:
    """Returns the declaration of an entry, and the kernel function that calls it."""
    bindings = [*(f"%binding{position}" for position in entry.bindings), *(f"%{area}" for area in entry.areas)]
    constants = [f"%constant{position}" for position in entry.constants]

    lines = ["%zero = arith.constant 0 : index"]
    types_by_operand: dict[str, str] = {}
    for binding in bindings:
        lines += _address_of(binding)
        types_by_operand |= {f"{binding}_parts#0": "memref<i8>", f"{binding}_parts#1": "index"}
    types_by_operand |= dict.fromkeys(constants, "i32")
    lines.append("%workgroup = stream.dispatch.workgroup.id[0] : index")
    types_by_operand["%workgroup"] = "index"

    types = ", ".join(types_by_operand.values())
    lines += [f"func.call @{entry.symbol}({', '.join(types_by_operand)}) : ({types}) -> ()", "return"]
    arguments = [*(f"{name}: !stream.binding" for name in bindings), *(f"{name}: i32" for name in constants)]
    paths = ", ".join(f'#hal.executable.object<{{path = "{path}"}}>' for path in object_files)
    objects = f"hal.executable.objects = [{paths}]"
    return [
        f"func.func private @{entry.symbol}({types}) attributes {{{objects}, hal.import.static, llvm.bareptr = true}}",
        block(f"func.func @{export_name(entry)}({', '.join(arguments)})", lines),
    ]


def _address_of(binding: str) -> list[str]:
    metadata = f"iree_codegen.extract_strided_metadata {binding}_span : {_SPAN} -> memref<i8>, index, index, index"
    return [
        f"{binding}_span = stream.binding.subspan {binding}[%zero] : !stream.binding -> {_SPAN}",
        f"{binding}_parts:4 = {metadata}",
    ]
