"""Writes the result of a rewrite."""

from argparse import Namespace
from pathlib import Path

from dispatchlens.cli.printing import STANDARD_OUTPUT, deliver
from dispatchlens.workspace.files import refuse_overwriting
from dispatchlens.workspace.rewriting import Rewrite


def deliver_rewrite(options: Namespace, rewrite: Rewrite) -> None:
    """Writes the rewritten file. That of an input program is its stream phase, which must not take its place."""
    if rewrite.source.original and options.output != STANDARD_OUTPUT:
        refuse_overwriting([options.output], [options.file])
    deliver(options.output, rewrite.text(Path(options.output).name))
