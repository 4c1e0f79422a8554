"""The pages of the docs that are made from the code. `make docs` writes them."""

import importlib
import itertools
import textwrap

from dispatchlens.cli import flags
from dispatchlens.cli.parser import COMMAND_NAMES, command_named
from dispatchlens_analyses.host.evaluator import HANDLERS
from dispatchlens_analyses.kernels.builder import LOWERINGS
from dispatchlens_analyses.lints import LINTS
from dispatchlens_hal.stepping.reading import PREPARATIONS
from tests.json_reference import json_page, schema_file
from tests.support import ROOT

NOTICE = "<!-- Made from the code by `make docs`. -->"


def _by_dialect(names):
    yield from ("| Dialect | Ops |", "|---|---|")
    for dialect, ops in itertools.groupby(sorted(names), lambda name: name.partition(".")[0]):
        yield f"| `{dialect}` | {', '.join('`' + name.partition('.')[2] + '`' for name in ops)} |"


def ops_page():
    for module in ("kernels.lowering", "host.dry_runs"):
        importlib.import_module(f"dispatchlens_analyses.{module}")
    importlib.import_module("dispatchlens_hal.stepping.ops")
    yield from ("# Supported ops", NOTICE, "")
    yield "Any other op is read, but its cost is unknown, and a run names it at its line. Older spellings count as today's."
    yield from ("", "## In kernels", "", *_by_dialect(LOWERINGS), "", "## During code generation", "")
    yield from ("A kernel with any of these ops is [simulated](codegen.md), and has no cost or time.", "")
    yield from (*_by_dialect(PREPARATIONS.keys() - LOWERINGS.keys()), "", "## In host code", "")
    yield from ("`*` stands for a dialect's ops on scalars. Branches and returns are supported too.", "")
    yield from _by_dialect(HANDLERS)


def lints_page():
    yield from ("# Lints", NOTICE, "")
    yield "`check --disable NAME`, or `disabled-lints` in the [settings](settings.md), turns a lint off."
    for name, lint in sorted(LINTS.items()):
        yield from ("", f"## `{name}` ({lint.severity})", "", lint.explanation)


def _flag_rows(rows):
    yield from ("| Flag | Meaning |", "|---|---|")
    for flag in rows:
        names = flag.spellings if flag.name.startswith("-") else []
        value = flag.metavar or "\\|".join(flag.choices or ())
        yield f"| `{' '.join([*names, value]).strip()}` | {flag.meaning} |"


def commands_page():
    groups = {
        "Reading": flags.READING,
        "Calling": flags.CALLING,
        "Running": flags.RUNNING,
        "Selecting": flags.SELECTING,
        "IREE": flags.ON_IREE,
    }
    yield from ("# Commands", NOTICE, "")
    yield textwrap.fill(
        "Results go to standard output, and notes and progress to standard error. The exit status is 0 if all is "
        "fine; 1 for errors found, a failed or refused run, a mismatch or a broken budget; and 2 for a wrong call or "
        "an unreadable file. The [guide](guide.md) has examples.",
        120,
    )
    for name in COMMAND_NAMES:
        command = command_named(name)
        shared = {title: group for title, group in groups.items() if all(flag in command.flags for flag in group)}
        own = [flag for flag in command.flags if not any(flag in group for group in shared.values())]
        links = ", ".join(f"[{title}](#{title.lower()}-flags)" for title in shared)
        yield from ("", f"## `{name}`", "", command.summary + (f" Shared flags: {links}." if links else ""), "")
        yield from _flag_rows(own)
    for title, group in groups.items():
        yield from ("", f"## {title} flags", "", *_flag_rows(group))


def pages():
    """Returns the text of each generated page by its path."""
    lines = {
        "ops.md": ops_page(),
        "lints.md": lints_page(),
        "commands.md": commands_page(),
        "json.md": json_page(NOTICE),
        "schema.json": schema_file(),
    }
    return {ROOT / "docs" / name: "\n".join(page) + "\n" for name, page in lines.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
