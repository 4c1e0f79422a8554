"""What a front hands to an operation: one file, its settings, and the means to run it and to be heard."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from dispatchlens.errors import FLAG_TERMS
from dispatchlens.workspace.access import Access
from dispatchlens.workspace.files import Files
from dispatchlens.workspace.settings import Settings, files_named_by
from dispatchlens.workspace.sources import Source
from dispatchlens_analyses.remedies import Terms
from dispatchlens_grammar.document import Document

if TYPE_CHECKING:
    from dispatchlens_hal.protocol.progress import Progress
    from dispatchlens_hal.worker.client import Worker


@dataclass
class Workspace:
    """One module of a user's file, ready for operations."""

    file: Source
    """The module as the user has it."""
    settings: Settings
    access: Access
    """Whether anything may execute, and the owner of the command's files and child processes."""
    shared_worker: Worker | None = None
    """The process that executes, which the front owns. A front that only reads needs none."""
    on_note: Callable[[str], None] | None = None
    """Hears what the user should know beside the result."""
    terms: Terms = FLAG_TERMS
    """How the front words the remedies in notes and results."""
    on_progress: Progress | None = None
    compiled: Source | None = None
    """What IREE made of an input program. A front that has kept it passes it in, to save the compilation."""

    def __post_init__(self) -> None:
        self.note_named_files()

    @property
    def files(self) -> Files:
        return self.access.files

    def note_named_files(self) -> None:
        """Records the files that the settings name as inputs. The worker and IREE's tools read most of them."""
        for path in files_named_by(self.settings):
            self.files.note(path)

    @property
    def source(self) -> Source:
        """The module that has the dispatches: the file itself, or for an input program its stream phase.

        Raises `Error` if the text cannot be followed, or if IREE refuses it.
        """
        if self.compiled is None:
            self.file.refuse_unreadable()
            if not self.file.is_input_program:
                return self.file
            self.note(f"{self.file.name} is an input program; compiling it to the stream phase with IREE")
            self.compiled = Source(self.file.name, Document(self.at_phase("stream")), 0, self.file)
        return self.compiled

    @property
    def worker(self) -> Worker:
        assert self.shared_worker, "an operation that executes was given a workspace without a worker"
        return self.shared_worker

    def note(self, message: str) -> None:
        """Tells the user something beside the result."""
        if self.on_note:
            self.on_note(message)

    def with_dump_put_back(self) -> Workspace:
        """Returns the workspace in which a dump of one kernel, or one executable, runs as a part of its program."""
        whole = self.file.put_back()
        return self if whole is self.file else replace(self, file=whole)

    def checked_source(self) -> Source:
        """Returns `source` if it has no error at all, which is what running or rewriting it needs."""
        source = self.source
        source.refuse_errors()
        return source

    def at_phase(self, phase: str) -> bytes:
        """Returns the text that IREE prints for the file at a later phase."""
        from dispatchlens.workspace.compiling import compiled_text

        return compiled_text(self.file, phase, self.settings, self.access)

    def require_trust(self) -> None:
        """Raises `Error` if nothing may execute here."""
        self.access.require_trust()
