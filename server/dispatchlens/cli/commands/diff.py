"""`dispatchlens diff`."""

from argparse import Namespace

from dispatchlens.cli import flags
from dispatchlens.cli.flags import Command, Flag
from dispatchlens.cli.opening import settings_for, workspace_for
from dispatchlens.cli.printing import complain, show
from dispatchlens.cli.requests import call_from
from dispatchlens.errors import Error, UsageError
from dispatchlens.formats.saved_profiles import parse_saved, starts_as_json_object
from dispatchlens.operations.diff import DiffRequest, Side, diff
from dispatchlens.wording.comparisons import comparison_table, unlike_conditions
from dispatchlens.workspace.importers import importer_for
from dispatchlens.workspace.reading import as_text, read_content, shown_name
from dispatchlens.workspace.sources import Source, open_source
from dispatchlens_grammar.text import Text


def _run(options: Namespace) -> int:
    chunks = options.chunk or [None]
    if len(chunks) > 2:
        raise UsageError("give --chunk once for both sides, or once for each")
    # A file may be a pipe, which can be read only once.
    contents = {
        name: read_content(name, options.access.files) for name in dict.fromkeys((options.before, options.after))
    }
    before = _side(options.before, contents[options.before], chunks[0], options)
    after = _side(options.after, contents[options.after], chunks[-1], options)
    outcome = diff(before, after, DiffRequest(call=call_from(options), by=options.by, threshold=options.threshold))
    if warning := unlike_conditions(outcome.comparison):
        complain("warning", warning)
    show(options, comparison_table(outcome.comparison), outcome.comparison)
    if outcome.is_refused:
        raise Error("--threshold cannot judge profiles that were taken in different ways; take both alike")
    for regression in outcome.regressions:
        complain(f"over the threshold of {options.threshold:g}%", regression)
    return 1 if outcome.regressions else 0


def _side(name: str, content: Text, chunk: int | None, options: Namespace) -> Side:
    if starts_as_json_object(content):
        return parse_saved(content[:], shown_name(name))
    settings = settings_for(options, name)
    if importer_for(name):
        return workspace_for(open_source(name, settings, options.access, chunk), settings, options)
    source = Source.of_text(shown_name(name), as_text(name, content, settings, options.access), chunk)
    return workspace_for(source, settings, options)


COMMAND = Command(
    summary="Compare two programs, or two saved profiles.",
    flags=[
        Flag("before", "a file of IR, or a saved profile", "A", is_required=True),
        Flag("after", "another of the same kind", "B", is_required=True),
        flags.TEXT_OR_JSON,
        flags.BY,
        Flag(
            "--threshold",
            "exit with 1 if time (profiles) or a total (programs) grows by more than this",
            "PERCENT",
            parse=float,
        ),
        *flags.CALLING,
        flags.CHUNK._replace(
            meaning="the module of a split file or pass log: once, or once for each side", is_repeatable=True
        ),
        *flags.SETTINGS,
    ],
    examples=["old.mlir new.mlir", "before.json after.json --threshold 10", "log.mlir log.mlir --chunk 3 --chunk 9"],
    run=_run,
)
