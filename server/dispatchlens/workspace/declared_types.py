"""The element types that an input program declares, and that IREE would not keep by itself."""

import re

from dispatchlens.workspace.sources import Source

_DOUBLE = re.compile(r"(?:[^\w@\"]|[\d?]x|^)f64\b")
_TORCH_DOUBLES = re.compile(rb"\],(?:complex<)?f64>")
_UNSIGNED = re.compile(r"(?:(?:tensor|!torch\.v?tensor)<.*)?ui(8|16|32|64)>?")
_CROSSING_OPS = (
    "hal.tensor.import",
    "hal.tensor.export",
    "flow.tensor.constant",
)  # Outside data passes these.


def needs_f64(source: Source) -> bool:
    """Returns whether IREE must be kept from demoting f64 to f32, as it does by default.

    It leaves inputs, results and parameters in f64, and then reads their bytes as f32. A model of another framework
    also means its inner values to be f64.
    """
    program = source.program
    if source.model and _TORCH_DOUBLES.search(source.document.text):
        return True
    views = filter(None, (function.view_or_none for function in program.entry_points))
    declared = [text for view in views for text in (*view.signature.inputs, *view.signature.results)]
    crossings = (op for function in program.functions for op in function.find(*_CROSSING_OPS))
    for op in (*program.globals, *crossings):
        text = op.own_text()
        if op.name.startswith("hal.") or ".parameter." in text:
            declared.append(text)
    return any(_DOUBLE.search(program.chunk.expand(text)) for text in declared)


def unsigned_results(source: Source, function_name: str | None) -> dict[int, int]:
    """Returns the width of each result that is declared as unsigned, by its position. IREE's types have no sign."""
    program = (source.original or source).program
    views = (function.view_or_none for function in program.entry_points if function.symbol == function_name)
    results = [program.chunk.expand(text) for view in views if view for text in view.signature.results]
    return {position: int(match[1]) for position, text in enumerate(results) if (match := _UNSIGNED.fullmatch(text))}
