"""Establishes the right outputs of each scenario, and holds modules to them.

Stock IREE is right if our device agrees with it. If they differ by more than rounding explains, `verify` compares them
site by site, and the side whose kernel is wrong loses.
"""

import math
from collections.abc import Sequence
from pathlib import Path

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
from dispatchlens_hal.optimizing.running import ModuleRunner
from dispatchlens_hal.optimizing.scenarios import Scenario, scenarios
from dispatchlens_hal.protocol.arrays import NumpyArray
from dispatchlens_hal.protocol.findings import WrongSide
from dispatchlens_hal.protocol.jobs import Input
from dispatchlens_hal.protocol.optimizations import OutputCheck
from dispatchlens_hal.protocol.progress import Activity
from dispatchlens_hal.protocol.requests import OptimizeRequest, VerifyRequest

_STOCK = "stock IREE"
_OURS = "our CPU HAL"
_USER = "the expected output"
_TELLING_ERROR = 2e-3  # With a typical error above this, the end result is too blunt to vouch for every kernel.


class MiscompiledError(ProgramError):
    """Neither stock IREE nor our device gives the right outputs, so nothing can be verified."""


class Judge:
    """Compares modules with the right outputs. Making it runs the stock module in every scenario to find those."""

    def __init__(self, context: RunContext, request: OptimizeRequest, runner: ModuleRunner, stock: Path) -> None:
        self.notes: list[str] = []
        self.stock_fault: ProgramError | None = None
        """Where and how stock IREE is wrong, if it is."""
        self.stock_checks: list[OutputCheck] = []
        """How stock IREE compares with our device and with the user's expectation."""
        self._context = context
        self._request = request
        self._runner = runner
        self._stock = stock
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
            comparison = reference.compare(self._runner.outputs(binary, reference.calls), self._tolerances)
            if not comparison.mismatch:
                checks += comparison.checks
            elif not reference.why_undefined:
                return comparison
        return Comparison(checks, None)

    def _prepared(self, scenario: Scenario) -> tuple[Reference, list[NumpyArray]]:
        """Returns a reference that expects stock IREE's outputs, and those outputs."""
        self._context.progress(Activity(doing=f"checking stock IREE on {scenario.name}"))
        calls = [Call(self._context.program, job) for job in scenario.jobs()]
        for call in calls:
            check_memory(call, self._request.job.settings)
        prepared = self._runner.prepare(calls)
        reference = Reference(self._context, scenario, prepared, prepared.folder / "expected")
        stock = self._runner.outputs(self._stock, prepared)
        reference.expect([Expected(values, _STOCK) for values in stock])
        return reference, stock

    def _tuning_reference(self, scenario: Scenario) -> Reference:
        try:
            reference, stock = self._prepared(scenario)
        except IreeError as error:
            raise ProgramError(f"there is nothing to compare with, as stock IREE fails: {error.cause}") from None
        for output, values in zip(reference.calls.outputs, stock):
            if reason := why_telling_little(values):
                self.notes.append(f"{output.name} {reason} on these inputs, so agreeing on it shows little")

        ours = None
        try:
            ours = outputs_on_device(self._context, scenario.jobs())
        except ProgramError as error:
            self.notes.append(
                f"stock IREE was taken to be right, since our CPU HAL cannot run the call: {error.message}"
            )

        self.stock_checks, stock_mismatch = self._compare_with_user(reference, stock)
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
        reference, stock = self._prepared(scenario)
        reference.excused = dict(self._references[0].excused)
        reference.allows_sensitivity = self._references[0].allows_sensitivity
        if self._has_device:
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
            self.stock_checks += checks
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
        expected = [
            Expected(values, _STOCK, _agrees(vector_values, values) | _agrees(scalar_values, values))
            for values, vector_values, scalar_values in zip(stock, ours, scalar)
        ]
        reference.expect(expected)
        alike = [Expected(values, _OURS, _agrees(stock_values, values)) for stock_values, values in zip(stock, ours)]
        self.stock_checks += reference.compare_with(stock, alike, Tolerances()).checks

    def _ask_verify(self, reference: Reference, stock: Sequence[NumpyArray], ours: Sequence[NumpyArray]) -> None:
        """Finds out site by site whose kernel is wrong. If nobody's is, the difference is rounding."""
        for job in reference.scenario.jobs():
            result = verify(self._context, VerifyRequest(job=job, tools=self._request.tools))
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
        self.stock_checks += reference.compare_with(stock, expected, Tolerances()).checks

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
