"""Decides which smaller programs to try: without weights, then with fewer ops, smaller sizes and shorter bodies."""

import functools
from collections.abc import Callable, Collection, Sequence
from enum import Enum, auto
from typing import Protocol, TypeVar

from dispatchlens_analyses.rewrites.edits import removal
from dispatchlens_analyses.rewrites.reducing.bypassing import STRATEGIES, bypassed, bypasses
from dispatchlens_analyses.rewrites.reducing.drafts import Candidate, Draft, unreferenced_members
from dispatchlens_analyses.rewrites.reducing.sizes import resized, sizes_in, ways_to_shrink
from dispatchlens_analyses.rewrites.reducing.slicing import entering_callees, main_ops, sliced, with_producers
from dispatchlens_analyses.rewrites.reducing.weights import has_weights, without_weights
from dispatchlens_grammar.tree import Op

_Part = TypeVar("_Part")

_SMALL_SIZES = (1, 2, 3, *(1 << power for power in range(2, 31)))
_PRODUCER_DEPTHS = (0, 1, 2, 4, 8, 16)


class Verdict(Enum):
    """What came of trying a candidate."""

    FAILS = auto()
    """It fails in the same way, and is the draft from now on."""
    UNCHANGED = auto()
    PASSES = auto()
    """It does not fail, or in another way."""
    INVALID = auto()


class Judge(Protocol):
    """Tries candidates, and keeps the last one that failed."""

    @property
    def draft(self) -> Draft: ...

    @property
    def suspect(self) -> Op | None:
        """The op of the draft's function at which it fails, if that is known."""

    @property
    def input_sizes(self) -> Collection[int]:
        """The sizes of the inputs that the draft is called with."""

    def attempt(self, candidate: Candidate) -> Verdict: ...


class Search:
    """Goes on until no candidate fails. The judge may end it earlier with an exception."""

    def __init__(self, judge: Judge, keeps_weights: bool = False) -> None:
        self._judge = judge
        self._keeps_weights = keeps_weights
        self._are_weights_made_up = False

    @property
    def has_users_weights(self) -> bool:
        return not self._are_weights_made_up and has_weights(self._judge.draft.text)

    def run(self) -> None:
        last = None
        while last is not self._judge.draft:
            last = self._judge.draft
            self._keep_suspect()
            self._drop_weights()
            self._drop_in_chunks(_spare_members, lambda draft, members: Candidate(draft.edited(map(removal, members))))
            self._drop_in_chunks(main_ops, _without_ops, least=1)
            if any(map(self._fails, entering_callees(self._judge.draft))):
                continue
            self._drop_weights()
            self._shrink_sizes()
            for strategy in STRATEGIES:
                self._drop_in_chunks(functools.partial(bypasses, strategy=strategy), bypassed)

    def _fails(self, candidate: Candidate) -> bool:
        return self._judge.attempt(candidate) is Verdict.FAILS

    def _keep_suspect(self) -> None:
        """Tries the op that the failure names, with more and more of what leads to it. That saves the most compiles."""
        draft, suspect = self._judge.draft, self._judge.suspect
        count = len(main_ops(draft))
        for depth in _PRODUCER_DEPTHS if suspect else ():
            assert suspect
            kept = with_producers(draft, suspect, depth) if count else []
            if 2 * len(kept) >= count or self._fails(sliced(draft, kept)):
                return

    def _drop_weights(self) -> None:
        if self.has_users_weights and not self._keeps_weights:
            verdicts = map(self._judge.attempt, without_weights(self._judge.draft))
            self._are_weights_made_up = any(verdict in (Verdict.FAILS, Verdict.UNCHANGED) for verdict in verdicts)

    def _drop_in_chunks(
        self,
        parts_of: Callable[[Draft], Sequence[_Part]],
        without: Callable[[Draft, Sequence[_Part]], Candidate],
        least: int = 0,
    ) -> None:
        """Tries the draft without each half of some parts, then each quarter, and so on down to single ones."""
        parts = parts_of(self._judge.draft)
        length = len(parts)
        while length:
            # From the end, since a part that goes takes with it what only it needed.
            end = len(parts)
            while end > 0:
                chunk = parts[max(end - length, 0) : end]
                if len(parts) - len(chunk) >= least and self._fails(without(self._judge.draft, chunk)):
                    parts = parts_of(self._judge.draft)
                end = min(end - length, len(parts))
            length = (min(length, len(parts)) + 1) // 2 if length > 1 else 0

    def _shrink_sizes(self) -> None:
        if self._judge.draft.program.executables:
            return  # Its sizes are in counts of bytes and of workgroups too.
        tried = {0, 1}
        while size := max(self._sizes() - tried, default=None):
            tried.add(size)
            smaller = [each for each in _SMALL_SIZES if each < size]
            while smaller:  # A binary search that leans to the small ones, as most faults need no large size.
                middle = (len(smaller) - 1) // 3
                if self._shrinks(size, smaller[middle]):
                    size, smaller = smaller[middle], smaller[:middle]
                else:
                    smaller = smaller[middle + 1 :]

    def _sizes(self) -> set[int]:
        return sizes_in(self._judge.draft.text).union(self._judge.input_sizes)

    def _shrinks(self, size: int, smaller: int) -> bool:
        for replacements in ways_to_shrink(size, smaller, self._sizes()):
            verdict = self._judge.attempt(resized(self._judge.draft, replacements))
            if verdict is not Verdict.INVALID:
                return verdict is Verdict.FAILS
        return False


def _spare_members(draft: Draft) -> list[Op]:
    """Returns the functions, globals and executables that nothing needs, but for the last function to call."""
    is_only_entry = len(draft.program.entry_points) == 1
    return [member for member in unreferenced_members(draft.chunk) if not (is_only_entry and member is draft.entry)]


def _without_ops(draft: Draft, ops: Sequence[Op]) -> Candidate:
    return sliced(draft, set(main_ops(draft)).difference(ops))
