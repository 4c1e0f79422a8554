"""Establishes the right outputs of each scenario, and holds modules to them.

Stock IREE is right if our device agrees with it. If they differ by more than rounding explains, `verify` compares them
site by site, and the side whose kernel is wrong loses. Where IREE gives no answer, our device's stands alone.
"""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_hal.comparing import why_telling_little
from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.iree.tools import IreeError
from dispatchlens_hal.measure.context import RunContext
from dispatchlens_hal.measure.verifying import verify
from dispatchlens_hal.optimizing.deviations import scaled_errors, usual_deviation
from dispatchlens_hal.optimizing.device_runs import outputs_on_device
from dispatchlens_hal.optimizing.memory_limits import check_memory
from dispatchlens_hal.optimizing.references import Comparison, Expected, Reference, Tolerances, as_type_of, deviations
from dispatchlens_hal.optimizing.running import ModuleRunner, PreparedCalls
from dispatchlens_hal.optimizing.scenarios import Scenario, scenarios
from dispatchlens_hal.protocol.arrays import NumpyArray
from dispatchlens_hal.protocol.findings import WrongSide
from dispatchlens_hal.protocol.jobs import Input
from dispatchlens_hal.protocol.optimizations import OutputCheck
from dispatchlens_hal.protocol.progress import Activity
from dispatchlens_hal.protocol.requests import OptimizeRequest, VerifyRequest

_OURS = "our CPU HAL"
_USER = "the expected output"
_TELLING_ERROR = 2e-3  # With a typical error above this, the end result is too blunt to vouch for every kernel.


class MiscompiledError(ProgramError):
    """Neither stock IREE nor our device gives the right outputs, so nothing can be verified."""


class NoReferenceError(ProgramError):
    """Neither IREE nor our device can make the tuning call. The message is our device's."""

    def __init__(self, error: ProgramError, witness_failure: IreeError | None) -> None:
        super().__init__(error.message, error.op)
        self.witness_failure = witness_failure.cause if witness_failure else None


class Witness(NamedTuple):
    """A module with IREE's own kernels, whose outputs owe nothing to our compiler."""

    name: str
    outputs: Callable[[PreparedCalls, bool], list[NumpyArray] | None]
    """May give None for calls that would take too long, if the flag allows that. Raises `IreeError` if they fail."""
    sites: frozenset[int] | None = None
    """The offsets of the sites that have IREE's kernels, if not all do. It then only confirms our device."""


class Judge:
    """Compares modules with the right outputs. Making it runs every scenario to find those."""

    def __init__(
        self, context: RunContext, request: OptimizeRequest, runner: ModuleRunner, witness: Witness | None
    ) -> None:
        self.notes: list[str] = []
        self.stock_fault: ProgramError | None = None
        """Where and how stock IREE is wrong, if it is."""
        self.witness_checks: list[OutputCheck] = []
        """How the witness compares with our device and with the user's expectation."""
        self.witness_failure: IreeError | None = None
        """Why the witness could not make the tuning call, if it could not."""
        self._context = context
        self._request = request
        self._runner = runner
        self._witness = witness
        self._unwitnessed: list[Reference] = []  # Those for which our device alone has answered.
        self._tolerances = Tolerances(request.rtol, request.atol)
        self._has_device = True  # Whether our device can serve as a second opinion on this program.

        tuning, *others = scenarios(context.program, request.job)
        self._references = [self._tuning_reference(tuning)]
        refused = []
        for scenario in others:
            try:
                self._references.append(self._further_reference(scenario))
            except MiscompiledError:
                raise
            except ProgramError:
                refused.append(scenario.name)
        if refused:
            self.notes.append(
                f"it was not checked on what the program refuses or leaves undefined: {'; '.join(refused)}"
            )
        if self._unwitnessed:
            names = "; ".join(reference.scenario.name for reference in self._unwitnessed)
            calls = f"IREE's kernels are too slow, so on {names}" if self._witness else "on every call"
            self.notes.append(
                f"{calls}, the right outputs are those of our CPU HAL alone, whose compiler also made our kernels"
            )

    def compare_tuning_call(self, binary: Path) -> Comparison:
        """Returns how a module does on the user's own call. Raises `IreeError` if it fails."""
        reference = self._references[0]
        outputs = self._runner.outputs(binary, reference.calls)
        checks, mismatch = reference.compare(outputs, self._tolerances)
        if mismatch:
            return Comparison(checks, mismatch)
        own_checks, mismatch = self._compare_with_user(reference, outputs)
        return Comparison(checks + own_checks, mismatch)

    def compare_further_calls(self, binary: Path) -> Comparison:
        """Returns how a module does in all other scenarios. Raises `IreeError` if it fails in one."""
        checks = []
        for reference in self._references[1:]:
            outputs = self._runner.outputs(binary, reference.calls)
            comparison = reference.compare(outputs, self._tolerances)
            if comparison.mismatch and reference.scenario.is_extreme and reference in self._unwitnessed:
                self._keep_elements_of_both_codes(reference)
                comparison = reference.compare(outputs, self._tolerances)
            if not comparison.mismatch:
                checks += comparison.checks
            elif not reference.why_undefined:
                return comparison
        return Comparison(checks, None)

    def _prepared(self, scenario: Scenario) -> Reference:
        self._context.progress(Activity(doing=f"finding the right outputs of {scenario.name}"))
        calls = [Call(self._context.program, job) for job in scenario.jobs()]
        for call in calls:
            check_memory(call, self._request.job.settings)
        prepared = self._runner.prepare(calls)
        return Reference(self._context, scenario, prepared, prepared.folder / "expected")

    def _testimony(self, reference: Reference) -> list[NumpyArray] | None:
        """Returns the witness's outputs, if it gives any, and has the reference expect them."""
        if self._witness is None or (stock := self._witness.outputs(reference.calls, self._has_device)) is None:
            return None
        reference.expect([Expected(values, self._witness.name) for values in stock])
        return stock

    def _trust_our_device(self, reference: Reference) -> list[NumpyArray]:
        ours = outputs_on_device(self._context, reference.scenario.jobs())
        reference.expect([Expected(values, _OURS) for values in ours])
        self._unwitnessed.append(reference)
        return ours

    def _note_weak_outputs(self, reference: Reference, outputs: Sequence[NumpyArray]) -> None:
        for output, values in zip(reference.calls.outputs, outputs):
            if reason := why_telling_little(values):
                self.notes.append(f"{output.name} {reason} on these inputs, so agreeing on it shows little")

    def _unwitnessed_tuning_reference(self, reference: Reference) -> Reference:
        try:
            ours = self._trust_our_device(reference)
        except ProgramError as error:
            raise NoReferenceError(error, self.witness_failure) from None
        self._note_weak_outputs(reference, ours)
        if mismatch := self._compare_with_user(reference, ours).mismatch:
            raise ProgramError(f"stock IREE fails, and our CPU HAL does not give the expected output: {mismatch}")
        return reference

    def _tuning_reference(self, scenario: Scenario) -> Reference:
        reference = self._prepared(scenario)
        try:
            stock = self._testimony(reference)
        except IreeError as error:
            self.witness_failure, self._witness, stock = error, None, None
        if stock is None:
            return self._unwitnessed_tuning_reference(reference)
        self._note_weak_outputs(reference, stock)

        ours = None
        try:
            ours = outputs_on_device(self._context, scenario.jobs())
        except ProgramError as error:
            if self._witness and self._witness.sites is not None:  # Nothing would vouch for our kernels in it.
                raise NoReferenceError(error, None) from None
            self.notes.append(
                f"stock IREE was taken to be right, since our CPU HAL cannot run the call: {error.message}"
            )

        self.witness_checks, stock_mismatch = self._compare_with_user(reference, stock)
        is_ours_expected = ours is not None and not self._compare_with_user(reference, ours).mismatch
        if ours is not None and is_ours_expected and stock_mismatch:
            self._side_with_our_device(reference, ours, ProgramError(stock_mismatch))
        elif ours is not None and is_ours_expected:
            self._settle(reference, stock, ours, is_tuning_call=True)
        elif stock_mismatch:
            others = "" if ours is None else ", and neither does our CPU HAL"
            raise ProgramError(f"stock IREE does not give the expected output{others}: {stock_mismatch}")
        else:
            self._has_device = False
        return reference

    def _further_reference(self, scenario: Scenario) -> Reference:
        """Raises `ProgramError` if the program refuses the scenario, or is undefined in it."""
        reference = self._prepared(scenario)
        reference.excused = dict(self._references[0].excused)
        reference.allows_sensitivity = self._references[0].allows_sensitivity
        stock = self._testimony(reference)
        if stock is None:
            self._trust_our_device(reference)
        elif self._has_device:
            self._settle(reference, stock, outputs_on_device(self._context, scenario.jobs()), is_tuning_call=False)
        return reference

    def _settle(
        self, reference: Reference, stock: Sequence[NumpyArray], ours: Sequence[NumpyArray], is_tuning_call: bool
    ) -> None:
        """Compares stock IREE with our device, and corrects the reference if they differ."""
        checks, mismatch = reference.compare_with(stock, [Expected(values, _OURS) for values in ours], Tolerances())
        is_blunt = is_tuning_call and any(
            check.is_sensitive and check.typical_error > _TELLING_ERROR for check in checks
        )
        if not mismatch and not is_blunt:
            self.witness_checks += checks
            if self._witness and self._witness.sites is not None:
                reference.expect([Expected(values, _OURS) for values in ours])
        elif reference.scenario.is_extreme:
            self._keep_settled_elements(reference, stock, ours)
        elif not (mismatch and reference.why_undefined):
            self._ask_verify(reference, stock, ours)
        elif is_tuning_call:
            self.notes.append(
                f"`sanitize` finds {reference.why_undefined} in this call, so some elements are undefined"
            )
            self._keep_settled_elements(reference, stock, ours)
        else:
            raise ProgramError(f"the program is undefined on {reference.scenario.name}")

    def _keep_settled_elements(
        self, reference: Reference, stock: Sequence[NumpyArray], ours: Sequence[NumpyArray]
    ) -> None:
        """Leaves out the elements on which neither our vector code nor our scalar code agrees with stock IREE."""
        scalar = outputs_on_device(self._context, reference.scenario.jobs(), is_scalar=True)
        name = self._witness.name if self._witness else _OURS
        expected = [
            Expected(values, name, _agrees(vector_values, values) | _agrees(scalar_values, values))
            for values, vector_values, scalar_values in zip(stock, ours, scalar)
        ]
        reference.expect(expected)
        alike = [Expected(values, _OURS, _agrees(stock_values, values)) for stock_values, values in zip(stock, ours)]
        self.witness_checks += reference.compare_with(stock, alike, Tolerances()).checks

    def _keep_elements_of_both_codes(self, reference: Reference) -> None:
        """Leaves out the elements on which our vector code and our scalar code disagree."""
        jobs = reference.scenario.jobs()
        vector, scalar = (outputs_on_device(self._context, jobs, is_scalar) for is_scalar in (False, True))
        reference.expect([Expected(values, _OURS, _agrees(other, values)) for values, other in zip(vector, scalar)])
        self._unwitnessed.remove(reference)

    def _ask_verify(self, reference: Reference, stock: Sequence[NumpyArray], ours: Sequence[NumpyArray]) -> None:
        """Finds out site by site whose kernel is wrong. If nobody's is, the difference is rounding."""
        for job in reference.scenario.jobs():
            selected = msgspec.structs.replace(job, selection=self._witness.sites if self._witness else None)
            result = verify(self._context, VerifyRequest(job=selected, tools=self._request.tools))
            side = result.culprit.side if result.culprit else None
            for finding in result.verification.findings:
                side = side or self._casting_vote(reference, ours)
                site = self._context.program.chunk.op_at(finding.offset)
                if side == "both":
                    raise MiscompiledError(f"both stock IREE and our kernel are wrong: {finding.message}", site)
                if side == "iree":
                    fault = ProgramError(f"on {reference.scenario.name}, {finding.message}", site)
                    self._side_with_our_device(reference, ours, fault)
            if side:
                reference.allows_sensitivity = False
                return
        reference.excused = deviations(ours, stock)
        expected = [Expected(values, _OURS) for values in ours]
        self.witness_checks += reference.compare_with(stock, expected, Tolerances()).checks

    def _casting_vote(self, reference: Reference, ours: Sequence[NumpyArray]) -> WrongSide | None:
        """Returns who is wrong, if anyone, by our scalar code's outputs. It serves where IREE fails on a lone site."""
        if not reference.compare(ours).mismatch:
            return None
        scalar = outputs_on_device(self._context, reference.scenario.jobs(), is_scalar=True)
        return "iree" if reference.compare(scalar).mismatch else "ours"

    def _side_with_our_device(self, reference: Reference, ours: Sequence[NumpyArray], fault: ProgramError) -> None:
        self.stock_fault = self.stock_fault or fault
        reference.allows_sensitivity = False
        reference.expect([Expected(values, _OURS) for values in ours])

    def _compare_with_user(self, reference: Reference, outputs: Sequence[NumpyArray]) -> Comparison:
        expected = [_expected_by_user(wanted, values) for wanted, values in zip(self._request.expected, outputs)]
        return reference.compare_with(outputs, expected, self._tolerances)


def _agrees(values: NumpyArray, expected: NumpyArray) -> NumpyArray:
    if values.size != expected.size:
        return np.zeros(expected.size, bool)
    return scaled_errors(as_type_of(expected, values), expected) <= usual_deviation(expected).largest


def _expected_by_user(wanted: Input | None, output: NumpyArray) -> Expected | None:
    if wanted is None or wanted.values is None:
        return None
    return Expected(as_type_of(output, np.broadcast_to(wanted.values.reshape(-1), math.prod(wanted.shape))), _USER)
