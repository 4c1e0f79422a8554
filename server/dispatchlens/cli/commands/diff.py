"""`dispatchlens diff`."""

import contextlib
from argparse import Namespace

from msgspec.structs import replace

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
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_grammar.text import Text
from dispatchlens_hal.worker.client import Worker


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
    if options.backend and not options.time:
        raise UsageError("--backend needs --time")
    if isinstance(after, Workspace) and options.b_compile_flag:
        compile_flags = (*after.settings.iree_compile_flags, *options.b_compile_flag)
        after.settings = replace(after.settings, iree_compile_flags=compile_flags)
    request = DiffRequest(
        call=call_from(options),
        by=options.by,
        threshold=options.threshold,
        is_timed=options.time,
        with_codegen=options.codegen,
    )
    with contextlib.ExitStack() as workers:
        for side in (before, after):
            if options.time and isinstance(side, Workspace):
                side.shared_worker = workers.enter_context(contextlib.closing(Worker()))
        outcome = diff(before, after, request)
    if warning := unlike_conditions(outcome.comparison):
        complain("warning", warning)
    show(options, comparison_table(outcome.comparison, options.all), outcome.comparison)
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
        Flag("--all", "list every group, kernel and site that differs"),
        Flag("--codegen", "have IREE compile both programs, and compare the figures of the generated code"),
        Flag("--time", "time both programs, in turns"),
        Flag("--backend", "with --time: iree (the default) or numba (ours)", "NAME"),
        Flag("--b-compile-flag", "passed to iree-compile for B alone", "FLAG", is_repeatable=True),
        Flag(
            "--threshold",
            "exit with 1 if time (profiles, or --time) or else a total grows by more than this",
            "PERCENT",
            parse=float,
        ),
        *flags.CALLING,
        *flags.RUNNING,
        *flags.ON_IREE,
        flags.CHUNK._replace(
            meaning="the module of a split file or pass log: once, or once for each side", is_repeatable=True
        ),
        *flags.SETTINGS,
    ],
    examples=[
        "old.mlir new.mlir",
        "kernel.mlir tuned.mlir --time --codegen",
        "before.json after.json --threshold 10",
        "log.mlir log.mlir --chunk 3 --chunk 9",
    ],
    run=_run,
)
