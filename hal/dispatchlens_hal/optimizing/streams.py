"""The program at the stream phase under one set of flags, and the builds that are made from it."""

from dataclasses import dataclass, field

from dispatchlens_analyses.model.program import Program
from dispatchlens_hal.optimizing.candidates import FlagSet
from dispatchlens_hal.optimizing.embedding import Choice, Embedder
from dispatchlens_hal.optimizing.trials import Build


@dataclass(eq=False)
class Stream:
    """A program under one set of flags. Its text can be as large as the model, so no `Build` refers to it."""

    flag_set: FlagSet
    program: Program
    embedder: Embedder | None = None
    why_not_embedded: str = "our kernels were not tried with these flags"
    uncompilable: set[str] = field(default_factory=set)
    """The names of the exports that IREE is known to fail on."""
    choices: dict[Build, Choice] = field(default_factory=dict)
    """Which of our kernels each build has."""

    @property
    def text(self) -> bytes:
        chunk = self.program.chunk
        return chunk.document.text[chunk.start : chunk.end]
