"""Puts an executable back around a variant or a kernel that was cut out of one, so that IREE can compile it."""

import textwrap

from dispatchlens_analyses.model.executables import EXECUTABLES, VARIANT, Export, target_names
from dispatchlens_analyses.rewrites.mlir_text import block
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.patterns import symbol_text

_EXECUTABLE = "excerpt"
_VARIANT = "embedded_elf_x86_64"
_CPU_TARGET = (
    '#hal.executable.target<"llvm-cpu", "embedded-elf-x86_64", '
    '{cpu = "generic", native_vector_size = 16 : i64, target_triple = "x86_64-unknown-unknown-eabi-elf"}>'
)
_DEVICES_BY_BACKEND = {"rocm": "hip", "cuda": "cuda", "vulkan-spirv": "vulkan", "metal-spirv": "metal"}


def hosted_path(export: Export) -> list[str]:
    """Returns the names by which a site refers to an export in the text of `hosted`."""
    if export.executable.name in EXECUTABLES:
        return export.path
    needs_variant = export.is_inline and _layout_of(export.executable) is not None
    return [_EXECUTABLE, *([_VARIANT] if needs_variant else []), *export.path]


def hosted(executable: Op, text: str) -> str:
    """Returns the text of a member of `Program.executables` as a whole executable."""
    if executable.name in EXECUTABLES:
        return text
    text = textwrap.dedent(text).rstrip()
    if executable.name == VARIANT:
        whole = block(f"hal.executable private @{_EXECUTABLE}", [text])
    elif layout := _layout_of(executable):
        opening = f"hal.executable.export public {symbol_text(executable.symbol or '')} ordinal(0) layout({layout})"
        export = _export(f"{opening} count(%device: !hal.device)", "hal")
        variant = f"hal.executable.variant public @{_VARIANT} target({_CPU_TARGET})"
        whole = block(
            f"hal.executable private @{_EXECUTABLE}", [block(variant, [export, block("builtin.module", [text])])]
        )
    else:
        dialect = "stream" if executable.holds_any(("stream.binding.subspan",)) else "flow"
        export = _export(
            f"{dialect}.executable.export public {symbol_text(executable.symbol or '')} workgroups()", dialect
        )
        whole = block(f"{dialect}.executable private @{_EXECUTABLE}", [export, block("builtin.module", [text])])
    return textwrap.indent(whole, "  ") + "\n"


def device_for(export: Export) -> str | None:
    """Returns the value of a device global that runs an export, or None if the export has no target yet."""
    view = export.variant.view_or_none if export.variant else None
    if view is not None and export.variant is not None:
        target = "#hal.executable.target" + (view.attribute("target") or "").removeprefix("#hal.executable.target")
        backend = next(iter(target_names(export.variant)[1:]), "")
        return f'#hal.device.target<"{_DEVICES_BY_BACKEND.get(backend, "local")}", [{target}]>'
    if export.is_inline:
        return f'#hal.device.target<"local", [{_CPU_TARGET}]>'
    return None


def _layout_of(kernel: Op) -> str | None:
    for subspan in kernel.find("hal.interface.binding.subspan"):
        if subspan.view_or_none and (layout := subspan.view.attribute("layout")):
            return "#hal.pipeline.layout" + layout.removeprefix("#hal.pipeline.layout")
    return None


def _export(opening: str, dialect: str) -> str:
    lines = [
        "%x, %y, %z = iree_tensor_ext.dispatch.workgroup_count_from_slice()",
        f"{dialect}.return %x, %y, %z : index, index, index",
    ]
    return block(f"{opening} -> (index, index, index)", lines)
