"""Profiles as data: side by side, saved, and imported from iree-profile."""

import json
import math
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dispatchlens.errors import UsageError
from dispatchlens_grammar.text import to_utf8
from dispatchlens_grammar.values.patterns import symbol_path
from dispatchlens_hal.jobs import Json

FORMAT, VERSION = "dispatchlens-profile", 1
_TIMING = ("status", "reason", "min_ns", "median_ns", "samples", "spread", "noisy", "commands")


def side_by_side(reports: Sequence[Json]) -> Json:
    """`headroom_ns` is the time per call that IREE would save on a site if it ran as fast as the fastest backend."""
    first = reports[0]
    if len(reports) == 1:
        return first
    first["backends"] = [{**report["backend"], "total": report["total"]} for report in reports]
    for entries in zip(*(report["dispatches"] for report in reports)):
        times = entries[0]["backends"] = {
            report["backend"]["name"]: {key: entry.get(key) for key in _TIMING}
            for report, entry in zip(reports, entries)
        }
        medians = [each["median_ns"] for each in times.values()]
        entries[0]["headroom_ns"] = (
            None
            if None in medians
            else round((times["iree"]["median_ns"] - min(medians)) * (entries[0]["calls"] or 1), 1)
        )
    return first


def saved_form(report: Json, outline: Json) -> Json:
    """`outline` describes the program, so that two saved profiles can be compared without their IR."""
    return {"format": FORMAT, "version": VERSION, **report, "program": outline}


def is_saved_profile(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            head = to_utf8(file.read(200)).lstrip()
    except OSError:
        return False
    return head.startswith(b"{") and not head.startswith(b"{-#")


def read_saved(path: Path) -> Json:
    try:
        return parse_saved(path.read_bytes())
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise UsageError(f"{path} is not a saved profile: {error}") from None


def _fits(value: Any, shape: Any, where: str) -> None:
    if isinstance(shape, dict):
        _fits(value, (dict,), where)
        for key, inner in shape.items():
            if key not in value:
                raise ValueError(f"{where}.{key} is missing")
            _fits(value[key], inner, f"{where}.{key}")
    elif isinstance(shape, list):
        _fits(value, (list,), where)
        for place, item in enumerate(value):
            _fits(item, shape[0], f"{where}[{place}]")
    elif not isinstance(value, shape) or (isinstance(value, int | float) and not 0 <= value < 1e30):
        raise ValueError(f"{where} is {json.dumps(value)[:40]}")


_COUNT, _FIGURE = (int, type(None)), (int, float, type(None))
_TIME = {"median_ns": _FIGURE, "spread": _FIGURE}
_SHAPE = {
    "backend": {"name": (str,), "threads": _COUNT},
    "data": (str,),
    "total": _TIME,
    "dispatches": [{"offset": (int,), "line": (int,), "symbol": (str,), "calls": _COUNT, **_TIME}],
    "program": {
        "totals": dict.fromkeys(("dispatches", "executables", "flops", "bytes", "peak_transient_bytes"), _COUNT),
        "sites": [
            {
                "offset": (int,),
                "line": (int,),
                "symbol": (str,),
                "structure": (str,),
                "kind": (str,),
                "origins": [(str,)],
                "flops": _COUNT,
                "bytes": _COUNT,
            }
        ],
    },
}


def parse_saved(content: bytes) -> Json:
    try:
        saved: Json = json.loads(to_utf8(content))
    except RecursionError:
        raise ValueError("it nests too deeply") from None
    if not isinstance(saved, dict) or saved.get("format") != FORMAT:
        raise ValueError("write one with `dispatchlens profile --save`")
    if saved.get("version") != VERSION:
        raise ValueError(f"its version is {saved.get('version')}, and this release reads version {VERSION}")
    _fits(saved, _SHAPE, "profile")
    return saved


def imported(rows_text: bytes, sites: Sequence[Json], function: str | None) -> Json:
    """From the JSON lines of `iree-profile dispatch`. `sites` have `line`, `offset`, `symbol`, `flops` and `bytes`.

    Events know their place in a command buffer, so the sites of one export can be told apart. Groups do not.
    """
    events: dict[str, dict[tuple[int, int], list[float]]] = {}
    groups: dict[str, Json] = {}
    for number, line in enumerate(to_utf8(rows_text).splitlines(), 1):
        try:
            row = json.loads(line) if line.strip() else {}
            kind = str(row.get("type") or row.get("record_type"))
            if (
                kind.endswith("dispatch_event")
                and row.get("valid", True)
                and math.isfinite(row.get("duration_ns", math.nan))
            ):
                place = int(row.get("command_buffer_id", 0)), int(row.get("command_index", 0))
                events.setdefault(str(row["key"]), {}).setdefault(place, []).append(float(row["duration_ns"]))
            elif kind.endswith("dispatch_group") and "avg_ns" in row:
                groups[str(row["key"])] = {
                    "min_ns": float(row["min_ns"]),
                    "mean_ns": float(row["avg_ns"]),
                    "samples": int(row["valid"]),
                }
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
            raise UsageError(f"line {number} is not a row of `iree-profile dispatch --format=jsonl`") from None
    by_export: dict[str, list[Json]] = {}
    for site in sites:
        by_export.setdefault(symbol_path(site["symbol"])[-1], []).append(site)
    entries = {}
    for name, own in by_export.items():
        places = [samples for _, samples in sorted(events.get(name, {}).items())]
        for position, site in enumerate(own):
            samples = places[position] if len(places) == len(own) else [each for samples in places for each in samples]
            timing = _summary(samples) if samples else groups.get(name)
            entry = {
                **site,
                "status": "skipped",
                "reason": "the profile has no dispatch of it",
                **dict.fromkeys(_TIMING[2:-1]),
                "share": None,
            }
            is_pooled = len(own) > 1 and len(places) != len(own)
            entries[site["offset"]] = entry | (
                {**timing, "status": "ok", "reason": None, "pooled": is_pooled} if timing else {}
            )
    if not any(entry["status"] == "ok" for entry in entries.values()):
        raise UsageError(
            "the profile times no dispatch of this file; record it with "
            "--device_profiling_mode=host-execution on a CPU, or dispatch-events on a GPU"
        )
    total = {**dict.fromkeys(_TIMING[2:-1]), "reason": "an imported profile has no whole calls"}
    backend = {"name": "iree-profile", "label": "IREE (imported profile)", "threads": None}
    return {
        "schema": 1,
        "function": function,
        "backend": backend,
        "data": "given",
        "synthetic": [],
        "total": total,
        "dispatches": [entries[site["offset"]] for site in sites],
    }


def _summary(samples: Sequence[float]) -> Json:
    median = statistics.median(samples)
    low, _, high = statistics.quantiles(samples, method="inclusive") if len(samples) > 1 else (0, 0, 0)
    spread = (high - low) / median if len(samples) > 1 and median else None
    return {
        "min_ns": min(samples),
        "median_ns": median,
        "samples": len(samples),
        "spread": spread,
        "noisy": spread is None or spread > 0.1,
    }


def import_file(path: Path, sites: Sequence[Json], function: str | None, run_tool: Any) -> Json:
    """A bundle goes through the user's iree-profile; JSON lines are read as they are."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    if not to_utf8(content[:200]).lstrip().startswith(b"{"):
        content = run_tool("iree-profile", "dispatch", "--dispatch_events", "--format=jsonl", str(path.absolute()))
    return imported(content, sites, function)


def perfetto(trace: Json) -> Json:
    """The Chrome trace format: a track of dispatches, and one of workgroups for each thread."""
    threads = sorted({thread for event in trace["timeline"] for *_, thread in event["workgroups"]})
    names = {0: "Dispatches", **{thread + 1: f"Thread {thread}" for thread in threads}}
    process = f"Dispatch Lens CPU HAL, {trace['data']} data"
    events: list[Json] = [{"ph": "M", "pid": 1, "name": "process_name", "args": {"name": process}}]
    events += [
        {"ph": "M", "pid": 1, "tid": track, "name": "thread_name", "args": {"name": name}}
        for track, name in names.items()
    ]
    for number, event in enumerate(trace["timeline"]):
        common = {"pid": 1, "name": event["name"], "args": {"line": event["line"]}}
        # Concurrent dispatches overlap, which only asynchronous events may do.
        ends = min(each[0] for each in event["workgroups"]), max(each[1] for each in event["workgroups"])
        events += [
            {**common, "ph": phase, "cat": "dispatch", "id": number, "tid": 0, "ts": at / 1e3}
            for phase, at in zip("be", ends)
        ]
        events += [
            {**common, "ph": "X", "cat": "workgroup", "tid": thread + 1, "ts": start / 1e3, "dur": (end - start) / 1e3}
            for start, end, thread in event["workgroups"]
        ]
    return {"traceEvents": events, "displayTimeUnit": "ns"}
