"""Times a piece of work: warms it up, batches it, repeats it until the samples are stable, and gives their spread."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import msgspec
import numpy as np

from dispatchlens_hal.protocol.profiles import NOISY_SPREAD, Timing

_FEWEST_SAMPLES = 3
_USUAL_SAMPLES = 9
_MOST_SAMPLES = 400
_STABLE_SPREAD = 0.015
_SAMPLES_BETWEEN_CHECKS = 4
_SLOW_NS = 1e9  # Work that takes longer gets the fewest samples.
_LARGEST_BATCH = 1 << 20
_GREATEST_BATCH_GROWTH = 16

Run = Callable[[int], int]
"""Does some work a number of times, and returns the nanoseconds that this took."""
TimingT = TypeVar("TimingT", bound=Timing)


def summarize_samples(samples: Sequence[float]) -> Timing:
    """Returns the summary of times in nanoseconds."""
    first_quartile, median, third_quartile = map(float, np.percentile(samples, (25, 50, 75)))
    spread = (third_quartile - first_quartile) / median if median else 0.0
    return Timing(
        min_ns=round(min(samples), 1),
        median_ns=round(median, 1),
        samples=len(samples),
        spread=round(spread, 4),
        noisy=spread > NOISY_SPREAD,
    )


def with_timing(result: TimingT, timing: Timing) -> TimingT:
    """Returns a copy of a result that has the figures of a timing."""
    return msgspec.structs.replace(result, **msgspec.structs.asdict(timing))


class RoundLength(NamedTuple):
    """How long a round of samples lasts. Between the two limits, it ends as soon as the samples are stable."""

    least_seconds: float
    most_seconds: float


class Sampler:
    """Times one piece of work, in one or more rounds."""

    def __init__(self, batch_ns: int) -> None:
        """A sample is to last at least `batch_ns`."""
        self._batch_ns = batch_ns
        self._batch_size = 1
        self._samples: list[float] = []

    def take_round(self, run: Run, length: RoundLength, restore: Callable[[], None] | None = None) -> Timing:
        """Adds a round of samples, and returns the summary of all so far.

        `restore` undoes the work's changes to its inputs before each run. Work that needs it cannot be batched.
        """
        is_first_round = not self._samples
        warm_up_ns = self._sample(run, restore)
        if is_first_round and not restore:
            warm_up_ns = self._grow_batch(run, warm_up_ns)
        fewest = _USUAL_SAMPLES if is_first_round and warm_up_ns <= _SLOW_NS else _FEWEST_SAMPLES

        start = time.perf_counter()
        samples: list[float] = []
        while len(samples) < _MOST_SAMPLES:
            samples.append(self._sample(run, restore))
            seconds = time.perf_counter() - start
            may_end = len(samples) >= fewest and seconds >= length.least_seconds
            if may_end and (seconds > length.most_seconds or _is_stable(samples)):
                break
        self._samples += samples
        return summarize_samples(self._samples)

    def _sample(self, run: Run, restore: Callable[[], None] | None) -> float:
        """Returns the nanoseconds of one run, as the mean over a batch."""
        if restore:
            restore()
        return run(self._batch_size) / self._batch_size

    def _grow_batch(self, run: Run, run_ns: float) -> float:
        """Enlarges the batch until it lasts long enough, and returns the last estimate of one run's time."""
        while run_ns * self._batch_size < self._batch_ns and self._batch_size < _LARGEST_BATCH:
            runs_needed = int(self._batch_ns / max(run_ns, 1)) + 1
            self._batch_size = min(self._batch_size * _GREATEST_BATCH_GROWTH, self._batch_size + runs_needed)
            run_ns = self._sample(run, None)
        return run_ns


def _is_stable(samples: Sequence[float]) -> bool:
    """Returns whether the samples agree closely. It looks only now and then, since looking takes time."""
    if len(samples) % _SAMPLES_BETWEEN_CHECKS != 1:
        return False
    spread = summarize_samples(samples).spread
    return spread is not None and spread < _STABLE_SPREAD
