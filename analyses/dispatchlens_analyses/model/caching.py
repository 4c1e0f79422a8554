"""Keeps what analyses work out for as long as the text that it depends on stays the same.

An edit replaces the members of the module that it touches, and leaves the ops of all others as they are. So a result
that is stored with a member is dropped exactly when that member changes.
"""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

from dispatchlens_grammar.tree import Op

_RESULTS_KEPT = 8  # For each owner.
_Result = TypeVar("_Result")

# Something that a computation asks about the rest of the module: the kind of question, and the name that it is about.
Question = tuple[str, str | None]


def own_cache(op: Op, key: str, compute: Callable[[], _Result]) -> _Result:
    """Returns `compute()`, which runs once. It must depend on nothing outside the op's member of the module."""
    cache = op.anchor.cache
    if (key, op) not in cache:
        cache[key, op] = compute()
    result: _Result = cache[key, op]
    return result


class _Entry(NamedTuple):
    """A remembered result, with the answers that went into it, and the tracker for which they are known to hold."""

    result: Any
    answers: dict[Question, object]
    checked_by: object


class _Computation(NamedTuple):
    """What a computation that is running has asked so far, and the remembered results whose answers are among those."""

    answers: dict[Question, object]
    used: set[tuple[Op, Hashable]]


class DependencyTracker:
    """Remembers results that depend on other members of one version of a module, along with what they asked of it."""

    def __init__(self, answer: Callable[[Question], object]) -> None:
        self._answer = answer
        self._in_progress: list[_Computation] = []

    def note(self, question: Question, answer: object) -> None:
        """Notes that the computation which is running, if any, depends on this answer."""
        if self._in_progress:
            self._in_progress[-1].answers[question] = answer

    def remember(self, owner: Op, key: Hashable, compute: Callable[[], _Result]) -> _Result:
        """Returns `compute()`, which runs again only if the owner or the answer to one of its questions changes."""
        entries: dict[Hashable, _Entry] = own_cache(owner, "remembered", dict)
        entry = entries.pop(key, None)
        if entry is None or not self._still_holds(entry):
            entry = self._computed(compute)
        # The entries are in the order of their last use.
        entries[key] = _Entry(entry.result, entry.answers, self)
        if len(entries) > _RESULTS_KEPT:
            del entries[next(iter(entries))]
        if self._in_progress and (owner, key) not in self._in_progress[-1].used:
            self._in_progress[-1].used.add((owner, key))
            self._in_progress[-1].answers.update(entry.answers)
        result: _Result = entry.result
        return result

    def untracked(self, compute: Callable[[], _Result]) -> _Result:
        """Returns `compute()`, without making the computation that is running depend on what it asks."""
        result: _Result = self._computed(compute).result
        return result

    def _still_holds(self, entry: _Entry) -> bool:
        if entry.checked_by is self:
            return True
        return all(self._answer(question) == answer for question, answer in entry.answers.items())

    def _computed(self, compute: Callable[[], object]) -> _Entry:
        answers: dict[Question, object] = {}
        self._in_progress.append(_Computation(answers, set()))
        try:
            return _Entry(compute(), answers, self)
        finally:
            self._in_progress.pop()
