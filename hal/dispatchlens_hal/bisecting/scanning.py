"""Decides which dumps of one kernel to run, and which of them is the first wrong one."""

import itertools
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from dispatchlens_analyses.model.codegen import COUNT_HINT
from dispatchlens_analyses.model.kernel_histories import Log, Version
from dispatchlens_grammar.tree import Chunk
from dispatchlens_hal.bisecting.benches import Bench, Verdict, has_own_layout
from dispatchlens_hal.protocol.bisections import TRANSLATED

OUT_OF_TIME = "the time limit was reached before it"
_SECONDS_FOR_A_DUMP = 30  # Or a third of the time that is left. A wrong kernel may never end.
_WORKGROUP_OPS = ("hal.interface.workgroup.id", "gpu.block_id")


class Blame(NamedTuple):
    """A wrong version of a kernel, and the last right one before it."""

    wrong: Version
    verdict: Verdict
    right: Version


class Scan:
    """The verdicts on the dumps of one kernel, on one site's operands. Dumps with the same text share theirs."""

    def __init__(self, log: Log, name: str, deadline: float, on_dump: Callable[[Version], None]) -> None:
        self.log = log
        self.name = name
        self.blame: Blame | None = None
        self._deadline = deadline
        self._on_dump = on_dump
        self._versions: dict[Chunk, Version | None] = {}
        self._verdicts: dict[str, Verdict] = {}

    def versions(self, from_the_end: bool = False) -> Iterator[Version]:
        dumps = self.log.mentions(self.name)
        for dump in reversed(dumps) if from_the_end else dumps:
            if dump not in self._versions:
                self._versions[dump] = self.log.version_in(dump, self.name)
            if version := self._versions[dump]:
                yield version

    def first_comparable(self) -> Version | None:
        """Returns the version that the others are compared with."""
        return next((version for version in self.versions() if not _why_not_run(version)), None)

    def verdict_so_far(self, version: Version) -> Verdict | None:
        if reason := _why_not_run(version):
            return Verdict("skipped", reason)
        return self._verdicts.get(version.text)

    def last_verdict(self, bench: Bench, samples: bool) -> Verdict | None:
        """Returns the verdict on the last dump that runs. A fault that matters is still there."""
        verdicts = (self._verdict(bench, version, samples) for version in self.versions(from_the_end=True))
        return next((verdict for verdict in verdicts if verdict.status != "skipped"), None)

    def run_one(self, bench: Bench, number: int) -> None:
        for version in self.versions():
            if version.number == number:
                self._verdict(bench, version, samples=True)
                self._verdict(bench, version, samples=False)

    def search(self, bench: Bench) -> None:
        """Looks for the first wrong dump. Only running them in order finds a fault that a later pass hides."""
        if bench.is_heavy and self.is_last_wrong(bench, samples=True):
            self._blame_by_halves(bench, self._distinct_up_to_last_run(), samples=True)
            return
        ran: list[Version] = []
        for version in self.versions():
            verdict = self._verdict(bench, version, samples=True)
            if verdict.status == "wrong":
                verdict = self._verdict(bench, version, samples=False)
            if verdict.status != "skipped":
                ran.append(version)
            if verdict.status == "wrong":
                self._blame_by_halves(bench, ran, samples=True)
                return
        if ran and self._verdicts[ran[-1].text].race:
            self._blame_race(ran)

    def search_all_workgroups(self, bench: Bench) -> None:
        """Looks for a fault that the sampled workgroups did not show."""
        if not self.blame and self.is_last_wrong(bench, samples=False):
            self._blame_by_halves(bench, self._distinct_up_to_last_run(), samples=False)

    def follow_fault(self, bench: Bench) -> None:
        """Finds where a later pass hides the fault and where another follows, unless the last dump still has it."""
        assert self.blame
        last = self.last_verdict(bench, samples=False) if self.is_last_wrong(bench, samples=True) else None
        if last and (bench.is_heavy or _look_alike(last, self.blame.verdict)):
            return
        awaited = ["same", "wrong"] if last else ["same"]
        for version in self.versions():
            if awaited and version.number > self.blame.wrong.number:
                is_reached = self._verdict(bench, version, samples=False).status == awaited[0]
                awaited = awaited[1:] if is_reached else awaited

    def is_last_wrong(self, bench: Bench, samples: bool) -> bool:
        """A sample can also lack what a workgroup needs of another, so only all of them can show a fault."""
        verdicts = (self.last_verdict(bench, each) for each in dict.fromkeys((samples, False)))
        return all(verdict and verdict.status == "wrong" for verdict in verdicts)

    def _distinct_up_to_last_run(self) -> list[Version]:
        versions = [version for version in self.versions() if not _why_not_run(version)]
        distinct = [next(alike) for _, alike in itertools.groupby(versions, lambda version: version.text)]
        while not self._has_run(distinct[-1]):
            distinct.pop()
        return distinct

    def _blame_by_halves(self, bench: Bench, versions: list[Version], samples: bool) -> None:
        """Finds where the fault of the last of some versions began. The first is right by definition."""
        right, wrong = 0, len(versions) - 1
        tried: set[int] = set()
        while untried := [position for position in range(right + 1, wrong) if position not in tried]:
            middle = untried[len(untried) // 2]
            status = self._verdict(bench, versions[middle], samples).status
            right, wrong = middle if status == "same" else right, middle if status == "wrong" else wrong
            tried.add(middle)
        if right and samples and self._verdict(bench, versions[right], samples=False).status == "wrong":
            self._blame_by_halves(bench, versions[: right + 1], samples=False)
        elif samples and self._verdict(bench, versions[wrong], samples=False).status != "wrong":
            self._blame_by_halves(bench, versions, samples=False)
        elif wrong > right:
            self._verdict(bench, versions[right], samples)
            self.blame = Blame(versions[wrong], self._verdicts[versions[wrong].text], versions[right])

    def _blame_race(self, ran: list[Version]) -> None:
        """Blames the pass since which the threads race. That counts only if the log goes on to the translation."""
        *_, last = (each for each in self.versions() if not each.is_translated)
        sound = [position for position, version in enumerate(ran) if not self._verdicts[version.text].race]
        if not sound or last is not ran[-1]:
            return
        right, *racing = ran[sound[-1] :]
        for version in racing:
            race = self._verdicts[version.text].race
            self._verdicts[version.text] = Verdict("wrong", race.message if race else None, fault=race, race=race)
        self.blame = Blame(racing[0], self._verdicts[racing[0].text], right)

    def _has_run(self, version: Version) -> bool:
        verdict = self.verdict_so_far(version)
        return verdict is not None and verdict.status != "skipped"

    def _verdict(self, bench: Bench, version: Version, samples: bool) -> Verdict:
        known = self.verdict_so_far(version)
        if known and (samples or not known.is_sample):
            return known
        left = self._deadline - time.monotonic()
        seconds = min(left, max(left / 3, _SECONDS_FOR_A_DUMP))
        verdict = Verdict("skipped", OUT_OF_TIME)
        if seconds > 0:
            self._on_dump(version)
            verdict = bench.verdict(version.export, samples, seconds)
        if known is None or known.is_guess or verdict.status != "skipped":  # A sample stands if all takes too long.
            self._verdicts[version.text] = verdict
        return self._verdicts[version.text]


def _look_alike(first: Verdict, second: Verdict) -> bool:
    """Returns whether two wrong dumps give about the same wrong values."""
    values = [np.array([float(element.actual) for element in verdict.elements]) for verdict in (first, second)]
    return values[0].shape == values[1].shape and np.allclose(values[0], values[1], rtol=1e-2, equal_nan=True)


def _why_not_run(version: Version) -> str | None:
    export, function = version.export, version.export.function
    if function is None or version.is_translated:
        return TRANSLATED
    has_count = export.count_region is not None or function.holds_any((COUNT_HINT,))
    if function.holds_any(_WORKGROUP_OPS) and not has_count:
        return "the log does not have its workgroup count"
    if has_own_layout(export):
        return "the layout of its encoded tensors is not yet stated"
    return None
