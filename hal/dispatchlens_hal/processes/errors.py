"""The ways in which work in a child process can fail."""

from dispatchlens_analyses.remedies import Remedy


class RunError(Exception):
    """A run failed or was refused. The offsets are places in the analysed text."""

    def __init__(
        self, message: str, offset: int | None = None, related: tuple[int, ...] = (), remedy: Remedy | None = None
    ) -> None:
        super().__init__(message)
        self.message = message
        self.offset = offset
        self.related = related
        self.remedy = remedy


class WorkerDiedError(RunError):
    """The process ended by itself, as it does when a kernel crashes."""


class RunCancelledError(RunError):
    """The process was stopped because nobody wants its answer."""


class TimeLimitError(RunError):
    """The process was stopped at the time limit."""
