"""Gathers the advice on a call, and ranks it."""

from collections.abc import Iterator

from dispatchlens_analyses.advice.attention import attention_unfused
from dispatchlens_analyses.advice.caches import cache_copied
from dispatchlens_analyses.advice.evidence import Advice, Subject, lines_of
from dispatchlens_analyses.advice.weights import repacked_in_call, transposed_at_load
from dispatchlens_analyses.host.commands import Readback, Submission
from dispatchlens_analyses.model.targets import stated_targets
from dispatchlens_analyses.units import counted

_MOST_ADVICE = 5
_LEAST_SHARE = 0.01


def advise(subject: Subject) -> list[Advice]:
    """Returns the advice ranked by its share. That on the target comes first, and that on waits last."""
    finders = (transposed_at_load, repacked_in_call, cache_copied, attention_unfused)
    weighed = [advice for find in finders for advice in find(subject) if (advice.share or 0) >= _LEAST_SHARE]
    weighed.sort(key=lambda advice: advice.share or 0, reverse=True)
    return [*_generic_target(subject), *weighed, *_host_wait(subject)][:_MOST_ADVICE]


def _generic_target(subject: Subject) -> Iterator[Advice]:
    if generic := [target.op for target in stated_targets(subject.program) if target.is_generic]:
        yield Advice(
            code="generic-cpu",
            evidence="The module is compiled for a generic x86-64, so IREE uses neither AVX nor FMA.",
            remedy="Compile with --iree-llvmcpu-target-cpu=host, or x86-64-v3 for other machines.",
            lines=lines_of(generic),
        )


def _host_wait(subject: Subject) -> Iterator[Advice]:
    events = subject.run.events
    last = max((position for position, event in enumerate(events) if isinstance(event, Submission)), default=0)
    if stalls := {event.op for event in events[:last] if isinstance(event, Readback)}:
        yield Advice(
            code="host-wait",
            evidence=f"The host waits to read a value at {counted(len(stalls), 'place')}, before it submits more work.",
            remedy="Keep the value in a tensor: choose with a select (torch.where), not with a branch or .item().",
            lines=lines_of(stalls),
        )
