"""Bisects the dumps before code generation. Those change how a kernel is called, so whole calls are compared."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import asdict

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.model.dump_headers import header_of
from dispatchlens_analyses.model.kernel_histories import Log
from dispatchlens_analyses.model.pass_logs import program_to_run
from dispatchlens_analyses.model.program import Program
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.positions import Line
from dispatchlens_grammar.tree import Chunk
from dispatchlens_hal.bisecting.repeating import command_for
from dispatchlens_hal.comparing import difference
from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.device.device import DeviceOptions
from dispatchlens_hal.device.instance import Result
from dispatchlens_hal.measure.context import RunContext
from dispatchlens_hal.protocol.bisections import AFTER_NAME, BEFORE_NAME, DumpStatus, JudgedDump, KernelDump, WrongDump
from dispatchlens_hal.protocol.common import StandIn
from dispatchlens_hal.protocol.requests import BisectRequest

_SLACK = 10  # Rounding grows from dispatch to dispatch.
_EXECUTABLE_MARKS = (b"flow.executable", b"stream.executable")


class EarlierDumps(NamedTuple):
    """What the dumps before code generation showed."""

    rows: Sequence[JudgedDump] = ()
    wrong: WrongDump | None = None
    files: Mapping[str, bytes] = {}
    note: str | None = None


def bisect_earlier_dumps(context: RunContext, log: Log, request: BisectRequest) -> EarlierDumps:
    """Compares the first dump that has executables with the context's program, and searches between them."""
    text = log.document.text
    dumps = [dump for dump in log.earlier_dumps if dump.start < context.program.chunk.start]
    starts = (dump for dump in dumps if any(text.find(mark, dump.start, dump.end) >= 0 for mark in _EXECUTABLE_MARKS))
    first = next(starts, None)
    if first is None:
        return EarlierDumps()
    try:
        search = _Search(context, log, request, [*dumps[dumps.index(first) :], context.program.chunk])
    except ProgramError as error:
        return EarlierDumps(note=f"the dumps before code generation were not compared: {error.message}")
    return search.run()


class _Search:
    def __init__(self, context: RunContext, log: Log, request: BisectRequest, dumps: Sequence[Chunk]) -> None:
        self._context = context
        self._log = log
        self._request = request
        self._dumps = dumps
        self._symbol = f"@{context.program.entry_point(request.job.function).symbol}"
        self._expected = self._results_of(program_to_run(dumps[0]))
        self._rows = {0: self._row(0, "same", None)}

    def run(self) -> EarlierDumps:
        right, wrong = 0, len(self._dumps) - 1
        if self._judged(wrong).status != "wrong":
            return EarlierDumps([self._rows[0]])
        while untried := [position for position in range(right + 1, wrong) if position not in self._rows]:
            middle = untried[len(untried) // 2]
            status = self._judged(middle).status
            right, wrong = middle if status == "same" else right, middle if status == "wrong" else wrong
        before, after = self._dumps[wrong - 1], self._dumps[wrong]
        is_whole = all(dump.module for dump in (before, after))
        place = self._place(wrong)
        report = WrongDump(
            **asdict(place),
            line=Line(place.log_line),
            reason=self._rows[wrong].reason or "",
            elements=[],
            op=None,
            last_right=self._place(right),
            other_suspects=[self._place(position) for position in range(right + 1, wrong)],
            right_again=None,
            wrong_again=None,
            command=command_for(header_of(after), ["builtin.module"]) if is_whole else None,
        )
        texts = {BEFORE_NAME: before, AFTER_NAME: after}
        files = {name: self._log.document.text[dump.start : dump.end].lstrip() for name, dump in texts.items()}
        rows = [row for position, row in sorted(self._rows.items()) if self._dumps[position] not in self._log.dumps]
        return EarlierDumps(rows, report, files)

    def _judged(self, position: int) -> JudgedDump:
        try:
            results = self._results_of(program_to_run(self._dumps[position]))
            pairs = enumerate(zip(results, self._expected))
            rtol, atol = self._request.rtol, self._request.atol
            texts = (
                (number, difference(got.values, wanted.values, rtol, atol, slack=_SLACK))
                for number, (got, wanted) in pairs
            )
            reason = next((f"result {number}: {text}" for number, text in texts if text), None)
            self._rows[position] = self._row(position, "wrong" if reason else "same", reason)
        except (ProgramError, MalformedError) as error:
            self._rows[position] = self._row(position, "skipped", str(error))
        return self._rows[position]

    def _results_of(self, program: Program) -> list[Result]:
        job = self._request.job
        context = dataclasses.replace(self._context, program=program)
        device = context.new_device(DeviceOptions(job.settings, allows_synthetic=True))
        call = Call(program, job)
        instance = context.prepare(device, call)
        results = instance.typed_results(call.function, instance.enter(call.function, instance.upload(call)))
        if device.memory.stand_ins - {StandIn.INPUTS}:
            raise ProgramError("that needs the program's weights")  # Each phase would make up other ones.
        return results

    def _row(self, position: int, status: DumpStatus, reason: str | None) -> JudgedDump:
        return JudgedDump(**asdict(self._place(position)), status=status, reason=reason)

    def _place(self, position: int) -> KernelDump:
        dump, chunks = self._dumps[position], self._log.document.chunks
        number = chunks.index(dump) + 1
        header = header_of(chunks[number - 2] if header_of(dump).is_before and number > 1 else dump)
        return KernelDump(chunk=number, pass_name=header.name, symbol=self._symbol, log_line=self._log.line_of(dump))
