"""What a module must give in one scenario, and the comparison of a module with that."""

import contextlib
import functools
import pickle
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_hal.comparing import difference
from dispatchlens_hal.measure.context import RunContext
from dispatchlens_hal.measure.sanitizing import sanitize
from dispatchlens_hal.optimizing.deviations import Deviation, scaled_errors, usual_deviation
from dispatchlens_hal.optimizing.device_runs import outputs_on_device
from dispatchlens_hal.optimizing.running import PreparedCalls
from dispatchlens_hal.optimizing.scenarios import Scenario
from dispatchlens_hal.protocol.arrays import NumpyArray
from dispatchlens_hal.protocol.findings import Check
from dispatchlens_hal.protocol.optimizations import OutputCheck
from dispatchlens_hal.protocol.requests import SanitizeRequest

_SENSITIVITY_MARGIN = 4
_CHECKS_OF_DEFINEDNESS = frozenset(Check) - {Check.NAN}


class Tolerances(NamedTuple):
    """The user's tolerances. If either is given, they replace ours."""

    rtol: float | None = None
    atol: float | None = None


class Expected(NamedTuple):
    """The values of one output, and who says so."""

    values: NumpyArray
    source: str
    is_settled: NumpyArray | None = None
    """Which elements are compared, if not all."""


class Comparison(NamedTuple):
    """The errors of a module's outputs, and a sentence on the first that is too large."""

    checks: list[OutputCheck]
    mismatch: str | None


class Reference:
    """A scenario, ready for IREE's tools, with the outputs that it must give. Those are kept in a file."""

    def __init__(self, context: RunContext, scenario: Scenario, calls: PreparedCalls, path: Path) -> None:
        self.scenario = scenario
        self.calls = calls
        self.allows_sensitivity = True
        """False once a kernel is known to be wrong, since a tolerance that is wide enough for rounding may hide it."""
        self.excused: dict[int, Deviation] = {}
        """How far two modules that are right at every site lie apart, by the position of the output."""
        self._context = context
        self._path = path

    def expect(self, expected: Sequence[Expected | None]) -> None:
        """Sets what each output must be. None stands for anything."""
        with self._path.open("wb") as file:
            pickle.dump(expected, file)

    def compare(self, outputs: Sequence[NumpyArray], tolerances: Tolerances = Tolerances()) -> Comparison:  # noqa: B008
        """Returns how a module's outputs compare with the expected ones."""
        with self._path.open("rb") as file:
            return self.compare_with(outputs, pickle.load(file), tolerances)

    def compare_with(
        self, outputs: Sequence[NumpyArray], expectations: Sequence[Expected | None], tolerances: Tolerances
    ) -> Comparison:
        checks: list[OutputCheck] = []
        for position, (output, values, expected) in enumerate(zip(self.calls.outputs, outputs, expectations)):
            if expected is None:
                continue
            place = f"{output.name} in {self.scenario.name}"
            if values.size != expected.values.size:
                return Comparison(checks, f"{place} has {values.size} elements, not {expected.values.size}")
            check, mismatch = self._check(position, as_type_of(expected.values, values), expected, tolerances)
            checks.append(check)
            if mismatch:
                return Comparison(checks, f"{place}: {mismatch}")
        return Comparison(checks, None)

    def _check(
        self, position: int, values: NumpyArray, expected: Expected, tolerances: Tolerances
    ) -> tuple[OutputCheck, str | None]:
        if expected.is_settled is not None:
            values = np.where(expected.is_settled, values, expected.values)
        errors = scaled_errors(values, expected.values)
        deviation = Deviation.of(errors)
        allowed = usual = usual_deviation(expected.values)
        mismatch = None
        if any(tolerance is not None for tolerance in tolerances):
            mismatch = difference(values, expected.values, *tolerances, names=("this", expected.source))
        elif not deviation.is_within(usual):
            allowed = self._allowance(position, usual)
            if not deviation.is_within(allowed):
                worst = int(errors.argmax())
                mismatch = (
                    f"{np.count_nonzero(errors > usual.largest)} of {errors.size} elements differ; "
                    f"element {worst} is {values[worst]}, and {expected.source} has {expected.values[worst]}"
                )
        check = OutputCheck(
            call=self.scenario.name,
            output=self.calls.outputs[position].name,
            against=expected.source,
            error=deviation.largest,
            typical_error=deviation.typical,
            tolerance=allowed.largest if tolerances == Tolerances() else None,
            is_sensitive=allowed != usual,
            left_out=0 if expected.is_settled is None else int(np.count_nonzero(~expected.is_settled)),
        )
        return check, mismatch

    def _allowance(self, position: int, usual: Deviation) -> Deviation:
        if not self.allows_sensitivity:
            return usual
        measured = self._sensitivity.get(position, Deviation()).widened(self.excused.get(position, Deviation()))
        return usual.widened(measured, _SENSITIVITY_MARGIN)

    @functools.cached_property
    def _sensitivity(self) -> dict[int, Deviation]:
        """How far each output moves when every dispatch rounds a little more coarsely."""
        jobs = self.scenario.jobs()
        with contextlib.suppress(ProgramError):
            plain = outputs_on_device(self._context, jobs)
            return deviations(outputs_on_device(self._context, jobs, rounds_coarsely=True), plain)
        return {}

    @functools.cached_property
    def why_undefined(self) -> str | None:
        """The fault, such as an index out of bounds, that leaves the program's outputs undefined in this scenario."""
        return next(self._faults(), None)

    def _faults(self) -> Iterator[str]:
        for job in self.scenario.jobs():
            with contextlib.suppress(ProgramError):
                result = sanitize(self._context, SanitizeRequest(job=job, checks=_CHECKS_OF_DEFINEDNESS))
                yield from (finding.code for finding in result.findings if finding.code != "run-failed")


def deviations(outputs: Sequence[NumpyArray], others: Sequence[NumpyArray]) -> dict[int, Deviation]:
    """Returns how far each output lies from its counterpart, by position. Those of unlike sizes are left out."""
    return {
        position: Deviation.of(scaled_errors(as_type_of(other, values), other))
        for position, (values, other) in enumerate(zip(outputs, others))
        if values.size == other.size
    }


def as_type_of(model: NumpyArray, values: NumpyArray) -> NumpyArray:
    """Returns values in the type of another array. IREE and our device may spell a sign or a scalar differently."""
    return values.astype(model.dtype, copy=False)
