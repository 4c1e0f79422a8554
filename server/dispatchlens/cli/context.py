"""From a command's flags to its settings, source and workbench; and its notes and output."""

from __future__ import annotations

import contextlib
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dispatchlens.errors import printable
from dispatchlens.workspace.settings import Settings, checked, from_file_above
from dispatchlens.workspace.sources import Source, open_source

if TYPE_CHECKING:
    from dispatchlens.workbench import Selection, Workbench


def note(message: str) -> None:
    print(f"dispatchlens: note: {printable(message)}", file=sys.stderr)


def settings_for(options: Namespace, file: str) -> Settings:
    values, notes = from_file_above(None if file == "-" else Path(file), bool(options.trust))
    for text in notes:
        note(f"{text} (--trust)")
    flags = checked(
        {name.replace("_", "-"): getattr(options, name, None) for name in Settings._fields if name != "inputs"}, "flag"
    )
    if "disabled_lints" in flags:
        flags["disabled_lints"] += values.get("disabled_lints", ())
    return Settings(**values | flags)


def source_for(options: Namespace, file: str | None = None) -> tuple[Source, Settings]:
    settings = settings_for(options, file or options.file)
    source = open_source(file or options.file, settings, options.chunk, note)
    source.refuse_errors(is_thorough=False)
    return source.scheduled(settings, note), settings


@contextlib.contextmanager
def workbench(
    options: Namespace, opened: tuple[Source, Settings] | None = None, executes: bool = False
) -> Iterator[Workbench]:
    from dispatchlens_hal.worker.client import Worker

    worker = Worker()
    try:
        if executes:
            worker.start()  # It imports while we read.
        from dispatchlens.workbench import Workbench
        from dispatchlens.workspace.inputs import parse_input

        source, settings = opened or source_for(options)
        inputs = options.input and list(map(parse_input, options.input))
        with _progress_bar(executes) as progress:
            yield Workbench(source, settings, worker, inputs, progress)
    finally:
        worker.close()


def selection(bench: Workbench, options: Namespace) -> Selection:
    chosen = bench.select(options.line or (), options.dispatch or ())
    if chosen and not bench.settings.function:
        bench.aim_at(chosen)
    return chosen


@contextlib.contextmanager
def _progress_bar(is_wanted: bool) -> Iterator[Callable[[dict[str, Any]], None] | None]:
    if not is_wanted or not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    # Redrawing takes a core from the timings, so it happens between them.
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    with Progress(
        *columns, console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False
    ) as bar:
        task = bar.add_task("starting", total=None)

        def update(message: dict[str, Any]) -> None:
            if "doing" in message:
                text = message["doing"] + (f" line {message['line']}" if "line" in message else "")
                bar.update(
                    task, description=text, completed=message.get("done"), total=message.get("total"), refresh=True
                )

        yield update


def show(lines: Iterable[str]) -> None:
    sys.stdout.write("".join(printable(line) + "\n" for text in lines for line in text.split("\n")))


def show_report(options: Namespace, report: Any, as_text: Callable[[Any], Iterable[str]]) -> None:
    from dispatchlens.workspace.files import json_bytes

    if options.format == "json":
        sys.stdout.write(json_bytes(report).decode())
    else:
        show(as_text(report))


def deliver(path: str | None, content: bytes) -> None:
    """To a file, or for `-` and None to standard output."""
    if path in (None, "-"):
        sys.stdout.flush()
        sys.stdout.buffer.write(content)
    else:
        from dispatchlens.workspace.files import write_atomically

        write_atomically(Path(str(path)), content)
