"""Turns flags into the parts that many requests have."""

from argparse import Namespace
from typing import TYPE_CHECKING

from dispatchlens.errors import UsageError
from dispatchlens.workspace.calls import CallSpec
from dispatchlens.workspace.inputs import read_inputs
from dispatchlens.workspace.selections import Selection

if TYPE_CHECKING:
    from dispatchlens.operations.drift import DriftRequest


def call_from(options: Namespace) -> CallSpec:
    """Returns the call that `--function` and `--input` name."""
    inputs = read_inputs(options.input, options.access.files) if options.input else None
    return CallSpec(function=options.function, inputs=inputs)


def selection_from(options: Namespace) -> Selection:
    """Returns the selection that `--line` and `--dispatch` make."""
    return Selection(lines=tuple(options.line or ()), globs=tuple(options.dispatch or ()))


def drift_request_from(options: Namespace) -> "DriftRequest | None":
    """Returns the comparison that `--against` and its companions ask for, if they do."""
    if options.against is None:
        if stray := next(
            (name for name, value in vars(options).items() if name.startswith("against_") and value), None
        ):
            raise UsageError(f"--{stray.replace('_', '-')} needs --against")
        return None
    from dispatchlens.operations.drift import DriftRequest
    from dispatchlens.workspace.references import Reference

    reference = Reference(
        path=options.against,
        function=options.against_function,
        chunk=options.against_chunk,
        parameters=tuple(options.against_parameters or ()),
        iree_compile_flags=tuple(options.against_compile_flag or ()),
        iree_path=options.against_iree_path,
        backend=options.against_backend,
    )
    return DriftRequest(call=call_from(options), reference=reference)
