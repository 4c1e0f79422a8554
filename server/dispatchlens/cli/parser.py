"""Builds the parser of the command line from the files in `commands/`."""

import argparse
import importlib
from collections.abc import Sequence

from dispatchlens import __version__
from dispatchlens.cli.flag_files import with_flag_files_read
from dispatchlens.cli.flags import Command
from dispatchlens.workspace.access import Access

# The files in `commands/`, in the order in which the help lists them.
COMMAND_NAMES = (
    "serve",
    "check",
    "stats",
    "lower",
    "run",
    "profile",
    "trace",
    "sanitize",
    "verify",
    "bisect",
    "reduce",
    "optimize",
    "benchmarks",
    "extract",
    "instrument",
    "link",
    "elide",
    "diff",
    "report",
)

_IREE_FLAGS = ("--module", "--device", "--parameters")
_FIRST_STEPS = """\
examples:
  iree-compile model.mlir --compile-to=stream ... -o model.stream.mlir
  dispatchlens stats model.stream.mlir
  dispatchlens profile model.stream.mlir"""


def command_named(name: str) -> Command:
    """Returns one of `COMMAND_NAMES`, which imports what that command needs."""
    command: Command = importlib.import_module(f"dispatchlens.cli.commands.{name}").COMMAND
    return command


def parse_command_line(words: Sequence[str], access: Access) -> argparse.Namespace:
    """Returns the options on a command line and in its flag files. It exits after the help, or a wrong flag.

    The options also carry `access`, through which the command reads, writes and starts processes.
    """
    first_word = words[0] if words else ""
    if first_word in COMMAND_NAMES:
        own_flags = {flag.name for flag in command_named(first_word).flags}
        words = list(with_flag_files_read(words, [flag for flag in _IREE_FLAGS if flag not in own_flags], access.files))
    return build_parser(first_word).parse_args(words, argparse.Namespace(access=access))


def build_parser(first_word: str) -> argparse.ArgumentParser:
    """Returns a parser for a command line that starts with this word.

    Importing every command takes longer than some commands do, so only the help imports them all.
    """
    parser = argparse.ArgumentParser(
        "dispatchlens",
        description="Costs, timings and benchmarks of IREE dispatches, on the line of IR.",
        epilog=_FIRST_STEPS,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"dispatchlens {__version__}")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name in _commands_needed(first_word):
        command = command_named(name)
        examples = "\n".join(f"  dispatchlens {name} {example}".rstrip() for example in command.examples)
        subparser = subparsers.add_parser(
            name,
            help=command.summary,
            description=command.summary,
            epilog=f"examples:\n{examples}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        for flag in command.flags:
            flag.add_to(subparser)
    return parser


def _commands_needed(first_word: str) -> tuple[str, ...]:
    if first_word in COMMAND_NAMES:
        return (first_word,)
    return () if first_word == "--version" else COMMAND_NAMES
