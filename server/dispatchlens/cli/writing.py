"""The commands that write IR: benchmarks, extract, instrument, link and elide."""

from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from dispatchlens.cli.context import deliver, note, selection, settings_for, show_report, source_for, workbench
from dispatchlens.errors import UsageError
from dispatchlens.rewriting import rewritten
from dispatchlens.workspace.files import write_folder
from dispatchlens.workspace.settings import byte_count
from dispatchlens.workspace.sources import Source, open_source
from dispatchlens_analyses.rewrites.edits import Edit, applied
from dispatchlens_analyses.units import byte_size, counted


def benchmarks(options: Namespace) -> int:
    with workbench(options) as bench:
        planned = bench.benchmarks(selection(bench, options), options.target, bool(options.stream_form))
    paths = write_folder(Path(options.output), {file.name: file.text for file in planned.files})

    def as_text(report: dict[str, Any]) -> Iterator[str]:
        yield from (f"{path}: {counted(len(file.benchmarks), 'benchmark')}" for path, file in zip(paths, planned.files))
        yield from (
            f"Skipped line {entry['line']}, {entry['symbol']}: {entry['reason']}" for entry in report["skipped"]
        )

    show_report(options, bench.source.with_own_lines(planned.report()), as_text)
    return int(not planned.files)


def extract(options: Namespace) -> int:
    with workbench(options, executes=True) as bench:
        chosen = selection(bench, options)
        if (count := len(chosen or bench.subjects())) != 1:
            raise UsageError(f"choose one dispatch with --line or --dispatch; {count} are selected")
        answer = bench.execute("operands", chosen)
    paths = write_folder(Path(options.output), answer["files"])
    if answer["data"] == "synthetic":
        note("the operands come from a run on synthetic data")
    show_report(
        options, {"schema": 1, "data": answer["data"], "files": list(answer["files"])}, lambda _: map(str, paths)
    )
    return 0


def _rewrite(options: Namespace, source: Source, change: Callable[[], Sequence[Edit]]) -> int:
    source.refuse_errors()
    with source.placing_errors():
        edits = change()
    if not edits:
        note("nothing needed to change")
    deliver(options.output, rewritten(source, edits, Path(options.output).name))
    return 0


def instrument(options: Namespace) -> int:
    from dispatchlens_analyses.rewrites import instrumenting

    source, settings = source_for(options)
    return _rewrite(options, source, lambda: instrumenting.instrument(source.program, settings.buffer_size))


def link(options: Namespace) -> int:
    from dispatchlens_analyses.rewrites import linking

    source = source_for(options)[0]
    return _rewrite(options, source, lambda: linking.link(source.program, options.target))


def elide(options: Namespace) -> int:
    from dispatchlens_analyses.rewrites.eliding import elide_constants

    try:
        least = byte_count(options.larger_than)
    except ValueError as error:
        raise UsageError(f"--larger-than must be {error}") from None
    source = open_source(options.file, settings_for(options, options.file), options.chunk)
    source.refuse_errors(is_thorough=False)
    chunks = [source.program.chunk] if options.chunk else source.document.chunks
    text = applied(source.document.text, [edit for chunk in chunks for edit in elide_constants(chunk, least)])
    deliver(options.output, text)
    note(f"{byte_size(len(source.document.text))} became {byte_size(len(text))}")
    return 0
