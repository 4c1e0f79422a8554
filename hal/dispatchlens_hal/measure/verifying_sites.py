"""Runs a call on our device, and each of its dispatches alone on IREE with the same operands."""

from pathlib import Path

import numpy as np

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.commands import Command, Dispatch
from dispatchlens_analyses.host.dry_runs import dry_run
from dispatchlens_analyses.rewrites.reproducers import Pieces, pieces_of
from dispatchlens_analyses.rewrites.site_text import export_of
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.arrays import array_from
from dispatchlens_hal.comparing import why_telling_little
from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.device.device import DeviceOptions
from dispatchlens_hal.device.launches import Launch
from dispatchlens_hal.device.listeners import CommandRunner
from dispatchlens_hal.iree.tools import IreeError
from dispatchlens_hal.measure.arbitrating import Arbiter, Strictness
from dispatchlens_hal.measure.context import RunContext
from dispatchlens_hal.measure.operands import Observation, copy_of, reproducer_of
from dispatchlens_hal.measure.rounding import narrow_accumulator
from dispatchlens_hal.measure.site_on_iree import compile_together, outputs_on_iree
from dispatchlens_hal.protocol.common import Place
from dispatchlens_hal.protocol.findings import Caveat, WrongSide
from dispatchlens_hal.protocol.progress import Activity
from dispatchlens_hal.protocol.requests import VerifyRequest
from dispatchlens_hal.protocol.runs import Reproducer

_LOSES_PRECISION = "its accumulator loses precision, so that a wider one gives another result"
_ENLARGES_ROUNDING = "some elements differ by more than the tolerance, but by no more than rounding explains"


class Disagreement(Exception):
    """Ends a comparison at an op. `side` is None if IREE failed to compile or to run it."""

    def __init__(self, op: Op, message: str, side: WrongSide | None, reproducer: Reproducer | None = None) -> None:
        self.op = op
        self.message = message
        self.side = side
        self.reproducer = reproducer


class SiteComparer(CommandRunner):
    """Compares the first execution of each selected site, and raises `Disagreement`. IREE's files go in `folder`.

    With `follows_iree`, it compares every execution, and the call goes on with IREE's outputs in place of ours.
    """

    def __init__(self, context: RunContext, request: VerifyRequest, folder: Path, follows_iree: bool = False) -> None:
        self.device = context.new_device(DeviceOptions(request.job.settings, allows_synthetic=True))
        self.agreed: set[Op] = set()
        self.skipped: dict[Op, str] = {}  # With the reason.
        self.caveats: list[Caveat] = []
        self._context = context
        self._request = request
        self._folder = folder
        self._follows_iree = follows_iree
        self._site_count = len(context.selected(request.job))

    def compile_ahead(self, call: Call) -> None:
        """Has IREE compile the selected sites that a call is known to reach."""
        program, request = self._context.program, self._request
        runs = [*(dry_run(program, initializer) for initializer in program.initializers), call.dry_run()]
        dispatches = (
            first for run in runs for op, (first, *_) in run.dispatches.items() if request.job.selects(op.start)
        )
        self._context.progress(Activity(doing="compiling the sites with IREE"))
        compile_together(program, dispatches, request.tools, self._folder)

    def run_command(self, command: Command) -> None:
        launch = self.device.prepare(command)
        if isinstance(command, Dispatch) and (pieces := self._pieces_to_compare(command)):
            self._compare(command, launch, pieces)
        else:
            self.device.run(launch)

    def _pieces_to_compare(self, dispatch: Dispatch) -> Pieces | None:
        op = dispatch.op
        if not self._request.job.selects(op.start) or (op in self.agreed and not self._follows_iree):
            return None
        try:
            pieces = pieces_of(dispatch)
        except ProgramError as error:
            self.skipped[op] = error.message
            return None
        if not pieces.outputs:
            self.skipped[op] = "it writes nothing"
            return None
        return pieces

    def _compare(self, dispatch: Dispatch, launch: Launch, pieces: Pieces) -> None:
        op, memory, request = dispatch.op, self.device.memory, self._request
        inputs = [copy_of(memory, dispatch, piece) for piece in pieces.inputs]
        arbiter = Arbiter(self.device, dispatch, launch)
        outputs = [copy_of(memory, dispatch, piece) for piece in pieces.outputs]
        observation = Observation(dispatch, export_of(dispatch), inputs, outputs, pieces.outputs, memory.data)

        doing = "following the call on IREE" if self._follows_iree else "verifying"
        self._context.progress(Activity(doing=doing, place=Place.of(op), done=len(self.agreed), total=self._site_count))
        threads = self.device.threads if launch.is_heavy else 1
        try:
            arrays = outputs_on_iree(self._context.program, observation, request.tools, self._folder, threads)
        except IreeError as error:
            raise Disagreement(op, error.message, None) from None
        on_iree = [array.ravel().view(np.uint8) for array in arrays]

        strictness = Strictness(request.rtol, request.atol, is_by_row=self._follows_iree)
        mismatch, is_excused = arbiter.ruling(pieces.outputs, on_iree, strictness)
        if mismatch:
            reproducer = reproducer_of(self._context.program, observation, request.origin)
            raise Disagreement(op, mismatch.message, mismatch.side, reproducer)
        self.agreed.add(op)
        if self._follows_iree:
            for piece, data in zip(pieces.outputs, on_iree):
                memory.bytes_of(piece.range_in(dispatch), op)[:] = data
        else:
            self._add_caveats(observation, is_excused)

    def _add_caveats(self, observation: Observation, is_excused: bool) -> None:
        reasons = []
        if is_excused:
            reasons.append(_LOSES_PRECISION if narrow_accumulator(observation.export.kernel) else _ENLARGES_ROUNDING)
        for piece, saved in zip(observation.output_pieces, observation.outputs):
            if reason := why_telling_little(array_from(saved.ravel().view(np.uint8), piece.element, piece.shape)):
                reasons.append(f"binding {piece.binding} {reason}")
        op = observation.dispatch.op
        self.caveats += [Caveat(line=op.line, offset=op.start, reason=reason) for reason in reasons]
