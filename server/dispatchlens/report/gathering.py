"""Collects what the report shows."""

import os
from typing import NamedTuple

from dispatchlens import diffing, profiles
from dispatchlens.errors import Error
from dispatchlens.workbench import Workbench
from dispatchlens_hal.jobs import Json


class Contents(NamedTuple):
    name: str
    stats: Json
    function: Json | None  # The entry of `stats` that the pictures are about.
    profile: Json | None
    trace: Json | None
    comparison: Json | None
    why_not_timed: str | None


def gather(bench: Workbench, runs: bool, baseline: Json | None = None) -> Contents:
    """A run that fails leaves the static parts, and its reason."""
    stats, profile, trace, comparison = bench.stats(), None, None, None
    why = None if runs else "nothing was run for this report"
    try:
        profile = bench.profile() if runs else None
        if profile and profile["backend"]["name"] == "numba" and profile["total"]["median_ns"]:
            trace = bench.execute("trace", timeline=True)
    except Error as error:
        why = f"line {error.line}: {error.message}" if error.line else error.message
    if baseline and profile:
        comparison = diffing.compare(baseline, profiles.saved_form(profile, diffing.outline(bench)))
    wanted = bench.settings.function or (profile and profile["function"]) or "main"
    public = [entry for entry in stats["functions"] if entry["kind"] != "initializer" and entry["dispatches"] != 0]
    function = next((entry for entry in public if entry["name"] == wanted), public[0] if public else None)
    return Contents(
        os.path.basename(bench.source.name), stats, function, profile, trace, comparison, None if profile else why
    )
