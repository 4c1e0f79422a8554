"""The result of `bisect` in words."""

from collections import Counter
from collections.abc import Callable, Iterator

from dispatchlens.wording.columns import aligned
from dispatchlens_analyses.units import counted
from dispatchlens_hal.protocol.bisections import TRANSLATED, Bisection, KernelDump, WrongDump

Placing = Callable[[int], str]
"""Words a line of the log, as `file:line`."""

_ELEMENTS_SHOWN = 4


def headline(bisection: Bisection) -> str:
    """Returns the conclusion in one sentence."""
    if wrong := bisection.first_wrong:
        if not wrong.other_suspects:
            return f"{wrong.symbol} first computes something else after {wrong.pass_name}."
        passes = ", ".join(dump.pass_name for dump in wrong.other_suspects)
        return (
            f"{wrong.symbol} computes something else after {wrong.pass_name}. "
            f"The fault may also lie in a pass before it whose dump we cannot run: {passes}."
        )
    match bisection.conclusion:
        case "translation":
            return _after_the_dumps(bisection)
        case "host":
            return "IREE is right on each dispatch alone, so the fault is not in the code of a kernel."
        case "none":
            return "No pass was found to change what a kernel computes."
    return "No fault was found, but too few dumps could be compared to rule one out."


def _after_the_dumps(bisection: Bisection) -> str:
    kernel = next(kernel for kernel in bisection.kernels if kernel.status == "wrong")
    dumps = [dump for dump in bisection.dumps if dump.symbol == kernel.symbol]
    last = max((dump.chunk for dump in dumps if dump.status == "same"), default=0)
    unrun = [dump.pass_name for dump in dumps if dump.chunk > last and dump.reason != TRANSLATED]
    others = f", or in a pass before it whose dump we cannot run: {', '.join(unrun)}" if unrun else ""
    return (
        f"Every dump of {kernel.symbol} that runs is right, and IREE's result is wrong. "
        f"So the fault lies in or after the translation to LLVM{others}."
    )


def wrong_dump_message(bisection: Bisection, wrong: WrongDump) -> str:
    """Returns the conclusion and its evidence in one paragraph."""
    sentences = [headline(bisection), f"On {_data(bisection)}, {wrong.reason}."]
    sentences.append(f"It was right after {wrong.last_right.pass_name}.")
    if wrong.right_again:
        sentences.append(f"It is right again after {wrong.right_again.pass_name}.")
    if wrong.wrong_again:
        sentences.append(f"It is wrong again after {wrong.wrong_again.pass_name}.")
    return " ".join([*sentences, f"Repeat the pass with: {wrong.command}"] if wrong.command else sentences)


def dump_message(bisection: Bisection) -> str:
    """Returns what became of each kernel of the one dump that was run."""
    outcomes = {
        "same": f"computes what its first dump does, on {_data(bisection)}",
        "wrong": f"computes something else than its first dump, on {_data(bisection)}",
        "skipped": "was not run",
    }
    return " ".join(
        f"{dump.symbol} {outcomes[dump.status]}{f': {dump.reason}' if dump.reason else ''}." for dump in bisection.dumps
    )


def _data(bisection: Bisection) -> str:
    return f"synthetic {' and '.join(bisection.synthetic)}" if bisection.synthetic else "the given data"


def bisection_lines(bisection: Bisection, place: Placing, site: str | None = None) -> Iterator[str]:
    """Yields the conclusion, the evidence for it, and what was not run. `site` is the place of the guilty site."""
    yield headline(bisection)
    if wrong := bisection.first_wrong:
        yield from _evidence(wrong, place, site)
    for kernel in bisection.kernels:
        if kernel.status == "wrong":
            yield f"IREE's code for {kernel.symbol}: {kernel.reason}"
    yield ""
    yield from _coverage(bisection)
    yield from (f"Note: {note}." for note in bisection.notes)


def _evidence(wrong: WrongDump, place: Placing, site: str | None) -> Iterator[str]:
    def described(dump: KernelDump) -> str:
        return f"dump {dump.chunk} ({dump.pass_name}), {place(dump.log_line)}"

    rows = [("site", site)] if site else []
    rows += [("last right", described(wrong.last_right)), ("first wrong", described(wrong))]
    rows += [("right again", described(wrong.right_again))] if wrong.right_again else []
    rows += [("wrong again", described(wrong.wrong_again))] if wrong.wrong_again else []
    rows += [("difference", wrong.reason)]
    for element in wrong.elements[:_ELEMENTS_SHOWN]:
        rows += [("", f"{element.indices} is {_number(element.actual)}, and was {_number(element.expected)}")]
    rows += [("first op", f"{place(wrong.op.log_line)}: {wrong.op.text}")] if wrong.op else []
    rows += [("repeat it", wrong.command)] if wrong.command else []
    yield from aligned(rows)


def _coverage(bisection: Bisection) -> Iterator[str]:
    statuses = Counter(dump.status for dump in bisection.dumps)
    if bisection.dumps:
        counts = ", ".join(f"{count} {status}" for status, count in statuses.items())
        kernels = counted(len({dump.symbol for dump in bisection.dumps}), "kernel")
        yield f"{counted(len(bisection.dumps), 'dump')} of {kernels}, on {_data(bisection)}: {counts}."
    for (status, reason), count in Counter((dump.status, dump.reason) for dump in bisection.dumps).items():
        if reason and status != "wrong":
            yield f"  {count} {status}: {reason}"
    if bisection.conclusion != "none":
        return
    for (status, reason), count in Counter((kernel.status, kernel.reason) for kernel in bisection.kernels).items():
        outcome = "is right" if status == "same" else f"was not run: {reason}"
        yield f"IREE's own code for {counted(count, 'kernel')} {outcome}."
    weak = [kernel for kernel in bisection.kernels if kernel.caveat]
    yield from (f"Agreeing shows little for {kernel.symbol}: {kernel.caveat}." for kernel in weak)


def _number(value: int | float | str) -> str:
    return f"{value:.7g}" if isinstance(value, float) else str(value)
