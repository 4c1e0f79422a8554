"""The plans that differ from a kernel's in one decision, for a search that times them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest

import msgspec

from dispatchlens_analyses.kernels.ir import Kernel
from dispatchlens_hal.compiler.decisions import Decisions, FixedSteps, Offer
from dispatchlens_hal.compiler.schedule import build_loops
from dispatchlens_hal.compiler.steps import Step, step_from_fields
from dispatchlens_hal.compiler.target import Target

_MOST_RIVALS = 4  # Of one step.


@dataclass(frozen=True)
class Tuning:
    """The steps in which a plan departs from the rules. The steps after them are chosen to suit."""

    changes: tuple[tuple[int, tuple[Step, ...]], ...] = ()
    """The number of each nest that is changed, with its steps up to the last changed one."""

    @property
    def steps(self) -> FixedSteps:
        """What `schedule` takes to build this plan."""
        return dict(self.changes)

    def with_steps(self, nest_number: int, steps: tuple[Step, ...]) -> "Tuning":
        """Returns the tuning with other steps for one nest."""
        return Tuning(tuple(sorted((dict(self.changes) | {nest_number: steps}).items())))

    def to_json(self) -> bytes:
        return msgspec.json.encode(self.changes)

    @classmethod
    def from_json(cls, text: bytes) -> "Tuning":
        """Returns the tuning that this version's `to_json` wrote."""
        changes = msgspec.json.decode(text)
        return cls(tuple((number, tuple(map(step_from_fields, steps))) for number, steps in changes))

    def __str__(self) -> str:
        return "; ".join(str(steps[-1]) for _, steps in self.changes) or "the usual plan"


USUAL = Tuning()


def neighbours(kernel: Kernel, target: Target, tuning: Tuning = USUAL) -> list[Tuning]:
    """Returns the tunings that change one step of a plan: each step's best rival first, then the second best."""
    decisions = Decisions(target, tuning.steps)
    build_loops(kernel, decisions)
    rounds = zip_longest(*(_rivals(offer, tuning) for offer in decisions.offers))
    return [rival for rivals in rounds for rival in rivals if rival is not None]


def _rivals(offer: Offer, tuning: Tuning) -> Iterator[Tuning]:
    *earlier, taken = offer.steps
    for step in [step for step in dict.fromkeys(offer.rivals()) if step != taken][:_MOST_RIVALS]:
        yield tuning.with_steps(offer.nest_number, (*earlier, step))
