"""Turns runs into a figure that can be trusted: warm up, batch, repeat until stable, and report the spread."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from dispatchlens_hal.jobs import Json

MIN_SAMPLES, SLOW_SAMPLES, MAX_SAMPLES = 9, 3, 400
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


def measure(
    run: Callable[[int], int],
    restore: Callable[[], None] | None,
    least_seconds: float,
    most_seconds: float,
    batch_ns: int,
) -> Json:
    """`run(n)` does the work n times and gives the nanoseconds. Work that needs `restore` is not batched."""

    def sample(batch: int) -> float:
        if restore:
            restore()
        return run(batch) / batch

    batch, taken = 1, sample(1)
    while not restore and taken * batch < batch_ns and batch < 1 << 20:
        batch = min(batch * 16, int(batch_ns / max(taken, 1)) + 1 + batch)
        taken = sample(batch)
    start, samples = time.perf_counter(), list[float]()
    while len(samples) < MAX_SAMPLES:
        samples.append(sample(batch))
        spent = time.perf_counter() - start
        if len(samples) < (SLOW_SAMPLES if samples[0] > _SLOW_NS else MIN_SAMPLES) or spent < least_seconds:
            continue
        if spent > most_seconds or (len(samples) % 4 == 1 and summary(samples)["spread"] < STABLE_SPREAD):
            break
    return summary(samples)
