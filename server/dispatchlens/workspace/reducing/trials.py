"""Tries the candidates of a search, and keeps the smallest program that has failed so far."""

import time
from collections.abc import Collection, Sequence
from typing import NamedTuple

from dispatchlens.errors import Error
from dispatchlens.workspace.calls import CallSpec
from dispatchlens.workspace.reducing.criteria import Criterion, Failure, Specimen
from dispatchlens.workspace.reducing.printing import Printer
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.rewrites.reducing.drafts import Candidate, Draft, tensor_type
from dispatchlens_analyses.rewrites.reducing.search import Verdict
from dispatchlens_analyses.units import counted
from dispatchlens_grammar.document import Document
from dispatchlens_grammar.scanning.tables import OP
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.types import signless
from dispatchlens_hal.protocol.jobs import Input
from dispatchlens_hal.protocol.progress import Activity
from dispatchlens_native.cache import digest

# A candidate may never end, as when it lacks the op that counts a loop. It gets this many times the first one's time.
_PATIENCE = 10
_LEAST_SECONDS = 30


class OutOfTimeError(Exception):
    """Ends a search at its time limit."""


class Failing(NamedTuple):
    """A program that fails."""

    specimen: Specimen
    failure: Failure
    draft: Draft


class Trials:
    """The judge of a search. `seconds` is how long the first program took to fail."""

    def __init__(
        self,
        workspace: Workspace,
        criterion: Criterion,
        printer: Printer,
        first: Failing,
        seconds: float,
        deadline: float,
    ) -> None:
        self.smallest = first
        self.count = 0
        self._workspace = workspace
        self._criterion = criterion
        self._printer = printer
        self._patience = max(_PATIENCE * seconds, _LEAST_SECONDS)
        self._deadline = deadline
        self._verdicts: dict[str, Verdict] = {}
        self._dynamic_sizes = _dynamic_sizes(first.draft, first.specimen.call.inputs or ())

    @property
    def draft(self) -> Draft:
        return self.smallest.draft

    @property
    def suspect(self) -> Op | None:
        specimen, failure, draft = self.smallest
        if failure.line is None or draft.entry is None:
            return None
        # Both forms of the text have the same ops, on other lines.
        tested = Draft(specimen.text, draft.entry.symbol).entry
        earlier = [op for op in tested.body if op.line <= failure.line] if tested else []
        is_inside = earlier and failure.line <= earlier[-1].line + earlier[-1].source.count(b"\n")
        return draft.entry.body[len(earlier) - 1] if is_inside and len(earlier) < len(draft.entry.body) else None

    @property
    def input_sizes(self) -> Collection[int]:
        return {size for argument in self.smallest.specimen.call.inputs or () for size in argument.shape}

    def attempt(self, candidate: Candidate) -> Verdict:
        if time.monotonic() > self._deadline:
            raise OutOfTimeError
        text = self._printer.custom(candidate.text)
        if text is None:
            return Verdict.INVALID
        dynamic_sizes = [candidate.sizes.get(size, size) for size in self._dynamic_sizes]
        verdict = self._judge(Specimen(text, self._call_of(candidate, dynamic_sizes)))
        if verdict is Verdict.FAILS:
            self._dynamic_sizes = dynamic_sizes
        return verdict

    def start_over(self, text: bytes) -> None:
        """Goes on with another program and its synthetic inputs, if that fails in the same way."""
        if printed := self._printer.custom(text):
            self._judge(Specimen(printed))

    def forget_input_values(self) -> None:
        """Goes on with synthetic inputs in the place of the user's, if the program fails with those too."""
        text, call = self.smallest.specimen
        if call.inputs:
            inputs = tuple(Input(each.shape, each.element) if each.shape else each for each in call.inputs)
            self._judge(Specimen(text, CallSpec(function=call.function, inputs=inputs)))

    def _judge(self, specimen: Specimen) -> Verdict:
        key = _key_of(specimen)
        if key == _key_of(self.smallest.specimen):
            return Verdict.UNCHANGED
        if key in self._verdicts:
            return self._verdicts[key]
        self.count += 1
        if report := self._workspace.on_progress:
            report(Activity(doing=f"{counted(op_count(self.smallest.specimen.text), 'op')} left; trial {self.count}"))
        self._verdicts[key] = Verdict.PASSES
        try:
            failure = self._criterion.failure_of(specimen, min(self._patience, self._deadline - time.monotonic()))
        except Error:
            if time.monotonic() > self._deadline:
                raise OutOfTimeError from None
            self._verdicts[key] = Verdict.INVALID
            return Verdict.INVALID
        wanted = self.smallest.failure
        if failure is None:
            return Verdict.PASSES
        if (failure.kind, failure.signature) != (wanted.kind, wanted.signature):
            self._verdicts[key] = Verdict.INVALID
            return Verdict.INVALID
        draft = Draft(self._printer.generic(specimen.text) or specimen.text, specimen.call.function)
        self.smallest = Failing(specimen, failure, draft)
        return Verdict.FAILS

    def _call_of(self, candidate: Candidate, dynamic_sizes: Sequence[int]) -> CallSpec:
        """Returns the call of a candidate. An argument keeps its input while its shape stays, and else is synthetic."""
        old = self.smallest.specimen.call
        draft = Draft(candidate.text, old.function)
        function = draft.entry.symbol if draft.entry else None
        if old.inputs is None:
            return CallSpec(function=function)
        types = draft.argument_types
        positions = candidate.arguments
        if positions is None:
            positions = tuple(range(len(types))) if function == old.function else (None,) * len(types)
        inputs = []
        for position, stated in zip(positions, types):
            given = None if position is None or position >= len(old.inputs) else old.inputs[position]
            shape = tuple(candidate.sizes.get(size, size) for size in given.shape) if given else ()
            if given:
                inputs.append(given if shape == given.shape else Input(shape, given.element))
            else:
                inputs.append(_synthetic_input(stated, dynamic_sizes))
        return CallSpec(function=function, inputs=tuple(inputs))


def op_count(text: bytes) -> int:
    """Returns how many ops a program has, without its module."""
    return sum(op.kind == OP for member in Document(text).chunks[0].members for op in member.walk())


def _dynamic_sizes(draft: Draft, inputs: Sequence[Input]) -> list[int]:
    """Returns the dynamic sizes of the input that has the most. A new argument gets these for its own, in order."""
    shapes = ((tensor_type(stated), given) for stated, given in zip(draft.argument_types, inputs))
    sizes = (
        [size for size, static in zip(given.shape, shaped.shape) if static is None]
        for shaped, given in shapes
        if shaped
    )
    return max(sizes, key=len, default=[])


def _synthetic_input(stated_type: str | None, dynamic_sizes: Sequence[int]) -> Input:
    shaped = tensor_type(stated_type)
    if shaped is None:
        return Input((), stated_type or "")
    sizes = iter(dynamic_sizes)
    last = dynamic_sizes[-1] if dynamic_sizes else 1
    return Input(tuple(next(sizes, last) if size is None else size for size in shaped.shape), signless(shaped.element))


def _key_of(specimen: Specimen) -> str:
    inputs = (f"{argument} {argument.values is None}" for argument in specimen.call.inputs or ())
    return digest(specimen.text, *inputs)
