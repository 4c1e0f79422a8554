"""Turns flags into the parts that many requests have."""

from argparse import Namespace

from dispatchlens.workspace.calls import Call
from dispatchlens.workspace.inputs import parse_inputs
from dispatchlens.workspace.selections import Selection


def call_from(options: Namespace) -> Call:
    """Returns the call that `--function` and `--input` name."""
    inputs = parse_inputs(options.input) if options.input else None
    return Call(function=options.function, inputs=inputs)


def selection_from(options: Namespace) -> Selection:
    """Returns the selection that `--line` and `--dispatch` make."""
    return Selection(lines=tuple(options.line or ()), globs=tuple(options.dispatch or ()))
