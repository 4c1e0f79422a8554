"""`dispatchlens diff`."""

from argparse import Namespace

from dispatchlens.cli import flags
from dispatchlens.cli.flags import Command, Flag
from dispatchlens.cli.opening import settings_for, workspace_for
from dispatchlens.cli.printing import complain, show
from dispatchlens.cli.requests import call_from
from dispatchlens.formats.saved_profiles import parse_saved, starts_as_json_object
from dispatchlens.operations.diff import DiffRequest, Side, diff
from dispatchlens.wording.comparisons import comparison_table, unlike_conditions
from dispatchlens.workspace.reading import as_text, read_content, shown_name
from dispatchlens.workspace.sources import Source


def _run(options: Namespace) -> int:
    before = _read_side(options.before, options)
    after = _read_side(options.after, options)
    outcome = diff(before, after, DiffRequest(call=call_from(options), threshold=options.threshold))
    if warning := unlike_conditions(outcome.comparison):
        complain("warning", warning)
    show(options, comparison_table(outcome.comparison), outcome.comparison)
    for regression in outcome.regressions:
        complain(f"over the threshold of {options.threshold:g}%", regression)
    return 1 if outcome.regressions else 0


def _read_side(name: str, options: Namespace) -> Side:
    content = read_content(name)  # Only once, as it may be a pipe.
    if starts_as_json_object(content):
        return parse_saved(content[:], shown_name(name))
    settings = settings_for(options, name)
    source = Source.of_text(shown_name(name), as_text(name, content, settings), options.chunk)
    return workspace_for(source, settings, options)


COMMAND = Command(
    summary="Compare two programs, or two saved profiles.",
    flags=[
        Flag("before", "a file of IR, or a saved profile", "A", is_required=True),
        Flag("after", "another of the same kind", "B", is_required=True),
        flags.TEXT_OR_JSON,
        Flag(
            "--threshold",
            "exit with 1 if time (profiles) or a total (programs) grows by more than this",
            "PERCENT",
            parse=float,
        ),
        *flags.CALLING,
        *flags.READING,
    ],
    examples=["old.mlir new.mlir", "before.json after.json --threshold 10"],
    run=_run,
)
