"""Turns runs into a figure that can be trusted: warm up, batch, repeat until stable, and report the spread."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from dispatchlens_hal.jobs import Json

FEWEST_SAMPLES, USUAL_SAMPLES, MOST_SAMPLES = 3, 9, 400
STABLE_SPREAD, NOISY_SPREAD = 0.015, 0.10
_SLOW_NS = 1e9


def summary(samples: Sequence[float]) -> Json:
    """The spread is the interquartile range as a share of the median."""
    low, median, high = map(float, np.percentile(samples, (25, 50, 75)))
    spread = (high - low) / median if median else 0.0
    return {
        "min_ns": round(min(samples), 1),
        "median_ns": round(median, 1),
        "samples": len(samples),
        "spread": round(spread, 4),
        "noisy": spread > NOISY_SPREAD,
    }


def no_timing() -> Json:
    return {"min_ns": None, "median_ns": None, "samples": None, "spread": None, "noisy": None}


class Sampler:
    """`run(n)` does the work n times and gives the nanoseconds. A sample lasts at least `batch_ns`."""

    def __init__(self, run: Callable[[int], int], batch_ns: int) -> None:
        self._run, self._batch_ns = run, batch_ns
        self._batch = 1
        self.samples: list[float] = []

    def take(self, least_seconds: float, most_seconds: float, restore: Callable[[], None] | None = None) -> Json:
        """Adds a round of samples, and sums up all so far. Work that needs `restore` is not batched."""

        def sample() -> float:
            if restore:
                restore()
            return self._run(self._batch) / self._batch

        taken = sample()
        while not restore and not self.samples and taken * self._batch < self._batch_ns and self._batch < 1 << 20:
            self._batch = min(self._batch * 16, int(self._batch_ns / max(taken, 1)) + 1 + self._batch)
            taken = sample()
        start, samples = time.perf_counter(), list[float]()
        fewest = FEWEST_SAMPLES if self.samples or taken > _SLOW_NS else USUAL_SAMPLES
        while len(samples) < MOST_SAMPLES:
            samples.append(sample())
            spent = time.perf_counter() - start
            if len(samples) < fewest or spent < least_seconds:
                continue
            if spent > most_seconds or (len(samples) % 4 == 1 and summary(samples)["spread"] < STABLE_SPREAD):
                break
        self.samples += samples
        return summary(self.samples)
