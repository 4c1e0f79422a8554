"""The results of a document's commands, each with digests of all that it was made from. All of them are immutable."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum, auto
from typing import NamedTuple, TypeVar

import msgspec

from dispatchlens.errors import Error
from dispatchlens.formats.saved_profiles import SavedProfile
from dispatchlens.lsp.file_digests import FileRead
from dispatchlens.lsp.measurements import Measurement, Reach, RelatedOp
from dispatchlens.lsp.revisions import Change
from dispatchlens.operations.drift import DriftReport, DriftRequest
from dispatchlens.workspace.calls import CallSpec
from dispatchlens.workspace.input_names import in_order
from dispatchlens.workspace.inputs import parse_inputs
from dispatchlens.workspace.references import Reference
from dispatchlens.workspace.settings import Settings, file_of_input
from dispatchlens_analyses.errors import InputError
from dispatchlens_analyses.findings import Finding
from dispatchlens_analyses.host.dry_runs import Inputs, dry_run
from dispatchlens_analyses.model.program import Program
from dispatchlens_hal.protocol.drifts import Blame, Partner
from dispatchlens_hal.protocol.jobs import Input
from dispatchlens_hal.protocol.optimizations import Optimization
from dispatchlens_native.cache import digest


class Producer(StrEnum):
    """What made a result. A new result replaces only those of its own producer."""

    PROFILE = auto()
    TRACE = auto()
    SANITIZE = auto()
    VERIFY = auto()
    DRIFT = auto()
    BISECT = auto()
    DUMP = auto()
    VIEW = auto()
    OPTIMIZE = auto()
    REPORT = auto()
    COMPILER = auto()
    VERIFIER = auto()
    CODEGEN = auto()


# A result depends on every setting, a new one too, but for these.
_IGNORED_BY_ALL = (
    *("hints", "disabled_lints", "verify_on_save"),  # They choose what is shown.
    *("timeout", "memory_limit", "live_compile"),  # They decide only whether there is a result.
    *("function", "inputs"),  # A basis holds the function that was called, and its own inputs.
)
_ONLY_FOR_RUNS = ("threads", "backend", "iree_run_flags", "device", "buffer_size")
_IGNORED_BY = {Producer.TRACE: ()} | dict.fromkeys(
    (Producer.COMPILER, Producer.VERIFIER, Producer.CODEGEN), _ONLY_FOR_RUNS
)


class Basis(NamedTuple):
    """All that an operation read, apart from the IR."""

    producer: Producer
    settings_digest: str
    function: str | None
    inputs: tuple[str, ...]
    files: tuple[FileRead, ...]

    @classmethod
    def of(cls, producer: Producer, settings: Settings, function: str | None, files: Sequence[FileRead]) -> Basis:
        inputs = settings.inputs.get(function or "", ())
        return cls(producer, _settings_digest(settings, producer), function, inputs, tuple(files))


@dataclass(frozen=True)
class Environment:
    """The settings and the files of a document as they are now."""

    settings: Settings
    """With the inputs that the user gave in the editor."""
    changed_files: frozenset[FileRead] = frozenset()
    """The files of the document's results that are no longer as they were read."""

    def matches(self, basis: Basis, reach: Reach = Reach.PROGRAM) -> bool:
        """Returns whether an operation would find again what it read."""
        inputs = self.settings.inputs.get(basis.function or "", ())
        # A bare shape reaches a site only through its sizes, which are in the site's digest.
        has_inputs = inputs == basis.inputs or (reach is Reach.SITE and _values(inputs) == _values(basis.inputs))
        has_settings = self._settings_digests[basis.producer] == basis.settings_digest
        return has_inputs and has_settings and self.changed_files.isdisjoint(basis.files)

    def input_shapes(self, program: Program) -> Inputs:
        """Returns the shapes of each function's inputs, without those that are unreadable or no longer fit."""
        fitting = {}
        for name in self.settings.inputs:
            function = program.chunk.symbols().get(name)
            if function and function in program.functions and name in self._outlines:
                with contextlib.suppress(InputError, Error):
                    shapes = [argument.outline for argument in in_order(self._outlines[name], program, function)]
                    dry_run(program, function, {name: shapes})
                    fitting[name] = shapes
        return fitting

    @functools.cached_property
    def _outlines(self) -> Mapping[str, list[Input]]:
        """The inputs of each function, without the values of their arrays."""
        outlines = {}
        for name, specs in self.settings.inputs.items():
            with contextlib.suppress(Error):
                outlines[name] = [
                    msgspec.structs.replace(argument, values=None) if argument.shape else argument
                    for argument in parse_inputs(specs)
                ]
        return outlines

    @functools.cached_property
    def _settings_digests(self) -> Mapping[Producer, str]:
        return {producer: _settings_digest(self.settings, producer) for producer in Producer}


class DriftRun(NamedTuple):
    """A comparison with a reference, and how to make it again."""

    request: DriftRequest
    report: DriftReport


class Comparison(msgspec.Struct, frozen=True, kw_only=True):
    """What it takes to go on from a comparison with a reference. It outlasts comments, and is kept in the cache."""

    program_digest: str
    function: str | None
    reference: Reference
    partners: list[Partner]
    blame: Blame | None
    blamed_site: int | None
    """The position of the blamed site among the program's, which the blame's offset may no longer give."""

    @property
    def request(self) -> DriftRequest:
        return DriftRequest(call=CallSpec(function=self.function), reference=self.reference)


class Verification(NamedTuple):
    """What IREE's verifier found."""

    findings: list[Finding]


Outcome = DriftRun | Optimization | Verification
_Outcome = TypeVar("_Outcome", bound=Outcome)


@dataclass(frozen=True)
class Result:
    """What one operation has left on a document."""

    basis: Basis
    chunk: int
    measurements: Sequence[Measurement]
    taken: datetime
    is_restored: bool = False
    """Whether it comes from the cache, and so is shown with its date."""
    outcome: Outcome | None = None
    """What the operation said of the whole text. It names lines or offsets, and so goes with the next edit."""
    comparison: Comparison | None = None

    @classmethod
    def of_verifier(cls, findings: list[Finding], settings: Settings, files: Sequence[FileRead]) -> Result:
        basis = Basis.of(Producer.VERIFIER, settings, None, files)
        return cls(basis, chunk=0, measurements=(), taken=datetime.now(), outcome=Verification(findings))

    def moved(self, new_offset: Callable[[int], int | None]) -> Result:
        """Returns the result in another text. A measurement goes if its op has no new offset."""
        moved = []
        for old_offset, claims, related in self.measurements:
            if (offset := new_offset(old_offset)) is not None:
                moved.append(Measurement(offset, claims, related and tuple(_moved(related, new_offset))))
        return dataclasses.replace(self, measurements=moved, outcome=None)


@dataclass(frozen=True)
class Results:
    """The results of one document, the oldest first, and the profiles that its next timings are compared with."""

    items: Sequence[Result] = ()
    last_profile: SavedProfile | None = None
    baseline: SavedProfile | None = None

    @functools.cached_property
    def by_offset(self) -> Mapping[int, Sequence[tuple[Result, Measurement]]]:
        by_offset: dict[int, list[tuple[Result, Measurement]]] = {}
        for result in self.items:
            for measurement in result.measurements:
                if measurement.claims:
                    by_offset.setdefault(measurement.offset, []).append((result, measurement))
        return by_offset

    def latest(self, producer: Producer) -> Result | None:
        return next((result for result in reversed(self.items) if result.basis.producer is producer), None)

    def after(self, change: Change) -> Results:
        return dataclasses.replace(self, items=[result.moved(change.moved) for result in self.items])

    def cleared(self) -> Results:
        """Returns only what the user did not ask for: the findings of IREE's verifier."""
        return Results([result for result in self.items if result.basis.producer is Producer.VERIFIER])

    def outcome(self, kind: type[_Outcome], environment: Environment) -> _Outcome | None:
        """Returns the outcome of a kind, if nothing has changed that it was made from."""
        for result in self.items:
            if isinstance(result.outcome, kind) and environment.matches(result.basis):
                return result.outcome
        return None

    def compared(self, program_digest: str, environment: Environment) -> Result | None:
        """Returns the result of a program's comparison with a reference, if all that it read is unchanged."""
        for result in self.items:
            if result.comparison and result.comparison.program_digest == program_digest:
                return result if environment.matches(result.basis) else None
        return None

    def with_result(self, new: Result, is_of_whole_chunk: bool) -> Results:
        """Returns the results with a new one, in place of what its producer left on the same ops or the same chunk."""
        offsets = {measurement.offset for measurement in new.measurements}
        items = []
        for old in self.items:
            if old.basis.producer is not new.basis.producer:
                items.append(old)
            elif not (is_of_whole_chunk and old.chunk == new.chunk):
                kept = [measurement for measurement in old.measurements if measurement.offset not in offsets]
                if kept:
                    items.append(dataclasses.replace(old, measurements=kept, outcome=None))
        return dataclasses.replace(self, items=[*items, new])


def _settings_digest(settings: Settings, producer: Producer) -> str:
    ignored = {*_IGNORED_BY_ALL, *_IGNORED_BY.get(producer, ("buffer_size",))}
    values = msgspec.structs.asdict(settings)
    return digest(repr({name: value for name, value in values.items() if name not in ignored}))


def _values(specs: Sequence[str]) -> list[str]:
    """Returns the inputs that are more than a shape."""
    return [spec for spec in specs if "=" in spec or file_of_input(spec) or "x" not in spec]


def _moved(related: Sequence[RelatedOp], new_offset: Callable[[int], int | None]) -> Iterator[RelatedOp]:
    for old_offset, text in related:
        if (offset := new_offset(old_offset)) is not None:
            yield RelatedOp(offset, text)
