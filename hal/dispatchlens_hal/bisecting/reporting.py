"""Puts the verdicts on the dumps of some kernels together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import asdict

from dispatchlens_analyses.host.commands import Dispatch
from dispatchlens_analyses.model.kernel_histories import Version
from dispatchlens_grammar.positions import Line
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.bisecting.benches import Verdict
from dispatchlens_hal.bisecting.repeating import module_text, pass_command
from dispatchlens_hal.bisecting.scanning import OUT_OF_TIME, Blame, Scan
from dispatchlens_hal.protocol.bisections import (
    AFTER_NAME,
    BEFORE_NAME,
    Conclusion,
    DifferingOp,
    DumpStatus,
    JudgedDump,
    JudgedKernel,
    KernelDump,
    WrongDump,
)

_OP_EXCERPT = 160
_SAMPLED = "only a part of its results was computed"


@dataclass(eq=False)
class Subject:
    """A kernel on the operands of one site, and all that is known of it."""

    scan: Scan
    symbol: str
    dispatch: Dispatch | None = None
    """It is None for a kernel that no site gave operands to."""
    why_not_run: str = "another kernel is at fault, so only the last dump of this one was run"
    on_iree: Verdict | None = None
    differing_op: Op | None = None
    caveat: str | None = None

    @property
    def has_fault(self) -> bool:
        return bool(self.scan.blame or (self.on_iree and self.on_iree.status == "wrong"))


def conclusion_without_pass(subjects: Sequence[Subject], dumps: Sequence[JudgedDump]) -> Conclusion:
    if any(subject.has_fault for subject in subjects):
        return "translation"
    ran = [(dump.symbol, dump.chunk) for dump in dumps if dump.status == "same"]
    has_compared = len(ran) > len({symbol for symbol, _ in ran})  # A first dump is right by definition.
    was_late = any(dump.reason == OUT_OF_TIME for dump in dumps)
    return "none" if has_compared and not was_late else "unknown"


def judged_dumps(subjects: Sequence[Subject], only_dump: int | None) -> list[JudgedDump]:
    """Returns a row for each dump of each kernel. Of the sites of one kernel, that with a fault stands for all."""
    by_name: dict[str, Subject] = {}
    for subject in sorted(subjects, key=lambda subject: subject.scan.blame is None):
        by_name.setdefault(subject.scan.name, subject)
    rows = (row for subject in by_name.values() for row in _rows_of(subject, len(by_name) == 1 or bool(only_dump)))
    return sorted((row for row in rows if only_dump in (None, row.chunk)), key=lambda row: row.chunk)


def judged_kernel(subject: Subject, has_site: bool) -> JudgedKernel:
    verdict = subject.on_iree or Verdict("skipped", subject.why_not_run)
    line = subject.dispatch.op.line if subject.dispatch and has_site else None
    return JudgedKernel(
        symbol=subject.symbol, line=line, status=verdict.status, reason=verdict.reason, caveat=subject.caveat
    )


def wrong_dump(subject: Subject, blame: Blame, is_in_log: bool) -> tuple[WrongDump, dict[str, bytes]]:
    """Returns what is known of a kernel's first wrong dump, and the files of the pass that made it."""
    scan, (wrong, verdict, right) = subject.scan, blame
    versions = list(scan.versions())
    between = [each for each in versions if right.number < each.number < wrong.number]
    before = between[-1] if between else right
    # A pass that left the text as it was cannot be at fault.
    suspects = [each for last, each in zip((right, *between), between) if each.text != last.text]
    right = next((each for each in reversed(between) if each.text == right.text), right)
    place = _place(subject, wrong)
    right_again = _next_that_is("same", subject, place)
    first = versions[0].export
    op = verdict.fault.op if verdict.fault else subject.differing_op
    report = WrongDump(
        **asdict(place),
        line=Line(place.log_line) if is_in_log or subject.dispatch is None else subject.dispatch.op.line,
        reason=verdict.reason or "",
        elements=list(verdict.elements),
        op=DifferingOp(op=op.name, log_line=int(op.line), text=_excerpt(op)) if op else None,
        last_right=_place(subject, right),
        other_suspects=[_place(subject, each) for each in suspects],
        right_again=right_again,
        wrong_again=_next_that_is("wrong", subject, right_again),
        command=pass_command(scan.log.header(wrong.dump, scan.name), wrong, first),
    )
    return report, {BEFORE_NAME: module_text(before, first), AFTER_NAME: module_text(wrong, first)}


def _rows_of(subject: Subject, has_every_row: bool) -> Iterator[JudgedDump]:
    """With module scope, a dump holds every kernel. One that its pass left as it was then gets no row."""
    last = None
    for version in subject.scan.versions():
        if has_every_row or last is None or version.text != last.text:
            verdict = subject.scan.verdict_so_far(version)
            if verdict is None or verdict.is_guess:
                verdict = Verdict("skipped", subject.why_not_run)
            reason = verdict.reason or (_SAMPLED if verdict.is_sample else None)
            yield JudgedDump(**asdict(_place(subject, version)), status=verdict.status, reason=reason)
        last = version


def _next_that_is(status: DumpStatus, subject: Subject, after: KernelDump | None) -> KernelDump | None:
    """Returns the first dump after another that has a status when all of it runs."""
    for version in subject.scan.versions() if after else ():
        verdict = subject.scan.verdict_so_far(version)
        if after and version.number > after.chunk and verdict and verdict.status == status and not verdict.is_sample:
            return _place(subject, version)
    return None


def _place(subject: Subject, version: Version) -> KernelDump:
    log = subject.scan.log
    name = log.header(version.dump, subject.scan.name).name
    return KernelDump(chunk=version.number, pass_name=name, symbol=subject.symbol, log_line=log.line_of(version.dump))


def _excerpt(op: Op) -> str:
    line = op.source.partition(b"\n")[0].decode(errors="replace").strip()
    return line if len(line) <= _OP_EXCERPT else f"{line[:_OP_EXCERPT]}..."
