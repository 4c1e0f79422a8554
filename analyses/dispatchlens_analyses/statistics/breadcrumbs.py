"""The path to an op, as IREE's statistics write it."""

from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.patterns import symbol_text


def breadcrumb(op: Op) -> str:
    """Returns the ops from the module down to this one, such as `builtin.module > util.func @main > scf.for`."""
    chain = [*reversed(list(op.ancestors())), op]
    labels = [_label(member) for member in chain]
    if chain[0].name != "builtin.module":
        # MLIR wraps the ops of a file in a module if the file has none.
        labels.insert(0, "builtin.module")
    return " > ".join(labels)


def _label(op: Op) -> str:
    return f"{op.name} {symbol_text(op.symbol)}" if op.symbol else op.name
