"""Gives a command that executes its worker and its progress bar."""

import contextlib
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator

from dispatchlens.cli.opening import open_workspace
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_grammar.positions import cited
from dispatchlens_hal.protocol.progress import Activity, Progress, ProgressNote
from dispatchlens_hal.worker.client import Worker


@contextlib.contextmanager
def executing_workspace(
    options: Namespace, opened: Callable[[Namespace], Workspace] = open_workspace
) -> Iterator[Workspace]:
    """Reads the command's FILE, and gives a workspace whose worker lives until the block ends."""
    with contextlib.closing(Worker()) as worker:
        worker.start(options.access.processes)  # It imports its modules while we read the file.
        workspace = opened(options)
        workspace.shared_worker = worker
        with _progress_bar() as on_progress:
            workspace.on_progress = on_progress
            yield workspace


@contextlib.contextmanager
def _progress_bar() -> Iterator[Progress | None]:
    if not sys.stderr.isatty():
        yield None
        return
    import rich.console
    import rich.progress

    bar = rich.progress.Progress(
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.TimeElapsedColumn(),
        console=rich.console.Console(stderr=True),
        transient=True,
        auto_refresh=False,  # Redrawing takes a core from the timings, so it happens between them.
        redirect_stdout=False,
    )
    task = bar.add_task("starting", total=None)

    def show(note: ProgressNote) -> None:
        if isinstance(note, Activity):
            description = f"{note.doing} {cited(note.place.line)}" if note.place else note.doing
            bar.update(task, description=description, completed=note.done, total=note.total, refresh=True)

    with bar:
        yield show
