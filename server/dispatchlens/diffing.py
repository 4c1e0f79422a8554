"""Compares two programs or profiles. Sites are paired by structure and origin, since every compilation renames them."""

import difflib
import os
from collections.abc import Sequence

from dispatchlens.workbench import Workbench
from dispatchlens.workspace.origins import origins_of
from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.kernels.ir import all_statements, expressions_of
from dispatchlens_analyses.kernels.tensors import is_contraction
from dispatchlens_analyses.lints.duplicate_executable import structure_of
from dispatchlens_analyses.model.executables import Export
from dispatchlens_analyses.symbolic.nodes import walk
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.jobs import Json
from dispatchlens_native.cache import digest

LEAST_NOISE = 0.05
_PLUMBING = ("arith.", "util.", "stream.", "hal.", "flow.", "iree_tensor_ext.")
_BAND = 200  # How far apart in their order two changed sites may be.


def _kind(export: Export | None, flops: int | None) -> str:
    try:
        statements = all_statements(export.kernel.statements) if export else None
    except ProgramError:
        statements = None
    if statements is None:
        return "unknown"
    folds = [
        each
        for each in walk([root for statement in statements for root in expressions_of(statement)])
        if each.op == "fold"
    ]
    return (
        "contraction"
        if any(map(is_contraction, folds))
        else "reduction"
        if folds
        else "movement"
        if flops == 0
        else "elementwise"
    )


def _computation(function: Op) -> str:
    """Leaves out how a kernel finds its operands, as their offsets move with every change to the program."""
    return digest(*(structure_of(op) for op in function.body if not op.name.startswith(_PLUMBING)))


def _added(values: Sequence[int | None]) -> int | None:
    return None if None in values else sum(filter(None, values))


def outline(bench: Workbench) -> Json:
    """What a comparison needs to know of a program."""
    stats, program, sites = bench.stats(), bench.program, []
    for site, entry in zip(program.sites, stats["dispatches"]):
        export = program.export_at(site)
        function = export and export.function
        origins = (
            origin
            for op in (site.op, *(function.body if function else ()))
            if op is site.op or (op.name.startswith(("linalg.", "iree_linalg_ext.")) and op.name != "linalg.fill")
            for origin in origins_of(op)[:1]
        )
        sites.append(
            {
                "offset": site.op.start,
                **{key: entry[key] for key in ("line", "symbol", "flops", "root_op")},
                "bytes": _added([entry["bytes_read"], entry["bytes_written"]]),
                "structure": _computation(function) if function else site.symbol,
                "kind": _kind(export, entry["flops"]),
                # The kernel may be shared, and so the site's own origin comes first.
                "origins": list(dict.fromkeys(f"{os.path.basename(each.file)}:{each.line}" for each in origins)),
            }
        )
    entry_points = {entry["entry_point"] for entry in stats["dispatches"] if not entry["at_load"]}
    functions = [entry for entry in stats["functions"] if entry["name"] in entry_points]
    peaks = [entry["peak_transient_bytes"] for entry in functions]
    totals = {
        "dispatches": len(sites),
        "executables": stats["stream-aggregate"]["executable"]["executable-count"],
        "flops": _added([entry["flops"] for entry in functions]),
        "bytes": _added([entry[key] for entry in functions for key in ("bytes_read", "bytes_written")]),
        "peak_transient_bytes": None if None in peaks else max(peaks, default=0),
    }
    return {"totals": totals, "sites": sites}


def _likeness(old: Json, new: Json) -> float:
    """0 for two sites that cannot be the same work."""
    key = "flops" if old["flops"] and new["flops"] else "bytes"
    ratio: float = min(old[key], new[key]) / max(old[key], new[key]) if old[key] and new[key] else 0.5
    shares_origin = bool(set(old["origins"][:1]) & set(new["origins"]) or set(new["origins"][:1]) & set(old["origins"]))
    is_same_kernel = old["structure"] == new["structure"]
    if old["kind"] != new["kind"]:
        return 0.5 if shares_origin and "movement" not in (old["kind"], new["kind"]) else 0
    return float(
        (ratio + 2 * shares_origin + is_same_kernel)
        * (3 if old["kind"] == "contraction" else 1)
        * (ratio >= 0.4 or shares_origin or is_same_kernel)
    )


def _aligned(old: Sequence[Json], new: Sequence[Json]) -> list[tuple[Json, Json]]:
    """The pairs, in order on both sides, that are most alike in sum."""
    best: dict[tuple[int, int], tuple[float, tuple[int, int] | None, bool]] = {}
    for row, first in enumerate(old):
        middle = row * len(new) // len(old)
        for column in range(max(middle - _BAND, 0), min(middle + _BAND, len(new))):
            score = _likeness(first, new[column])
            steps = (((row - 1, column), 0.0), ((row, column - 1), 0.0), ((row - 1, column - 1), score))
            best[row, column] = max(
                ((best.get(cell, (0.0,))[0] + gain, cell, gain > 0) for cell, gain in steps), key=lambda each: each[0]
            )
    pairs, cell = [], max(best, key=lambda each: best[each][0], default=None)
    while cell in best and cell:
        if best[cell][2]:
            pairs.append((old[cell[0]], new[cell[1]]))
        cell = best[cell][1]
    return pairs[::-1]


def _paired(old: Sequence[Json], new: Sequence[Json]) -> list[tuple[Json, Json]]:
    """Equal sites first, then similar ones in order, then those that moved."""
    first_keys, second_keys = (
        [(each["structure"], each["flops"], each["bytes"]) for each in side] for side in (old, new)
    )
    blocks = difflib.SequenceMatcher(None, first_keys, second_keys, autojunk=False).get_matching_blocks()
    pairs = [(old[first + step], new[second + step]) for first, second, size in blocks for step in range(size)]
    for _ in range(2):
        taken = {id(site) for pair in pairs for site in pair}
        pairs += _aligned(*([site for site in side if id(site) not in taken] for side in (old, new)))
    return pairs


def time_change(old: Json, new: Json) -> Json | None:
    """Within noise is a change of less than 5%, or less than the two spreads together."""
    if not old.get("median_ns") or not new.get("median_ns"):
        return None
    change = new["median_ns"] / old["median_ns"] - 1
    noise = max(LEAST_NOISE, (old["spread"] or 0) + (new["spread"] or 0))
    return {
        "before_ns": old["median_ns"],
        "after_ns": new["median_ns"],
        "change": round(change, 4),
        "within_noise": abs(change) <= noise,
    }


def _host_of(site: Json, side: Sequence[Json], partners: dict[int, Json]) -> Json | None:
    """The other side's site that took this one in: one that names its origin, or a neighbour that grew by it."""
    place = next(number for number, each in enumerate(side) if each is site)
    for neighbour in sorted(side[max(place - 3, 0) : place + 4], key=lambda each: abs(each["offset"] - site["offset"])):
        if (partner := partners.get(id(neighbour))) and partner["structure"] != neighbour["structure"]:
            growth = (partner["flops"] or 0) - (neighbour["flops"] or 0)
            if (set(site["origins"][:1]) & set(partner["origins"]) and site["kind"] != "movement") or (
                site["flops"] and growth >= 0.9 * site["flops"]
            ):
                return partner
    return None


def compare(before: Json, after: Json) -> Json:
    """Each side has `program`, an outline; a saved profile has timings too."""
    old, new = before["program"]["sites"], after["program"]["sites"]
    times = [{entry["offset"]: entry for entry in side.get("dispatches", ())} for side in (before, after)]
    pairs = _paired(old, new)
    forward, backward = {id(first): second for first, second in pairs}, {id(second): first for first, second in pairs}

    def brief(site: Json | None) -> Json | None:
        return site and {
            key: site.get(key) for key in ("line", "offset", "symbol", "kind", "root_op", "flops", "bytes")
        }

    sites = []
    for site in new:
        partner = backward.get(id(site))
        host = None if partner else _host_of(site, new, backward)
        is_same = partner and all(partner[key] == site[key] for key in ("structure", "flops", "bytes"))
        time = partner and time_change(times[0].get(partner["offset"], {}), times[1].get(site["offset"], {}))
        status = "same" if is_same else "changed" if partner else "split" if host else "added"
        sites.append({"status": status, "before": brief(partner or host), "after": brief(site), "time": time})
    for site in (each for each in old if id(each) not in forward):
        host = _host_of(site, old, forward)
        sites.append(
            {"status": "fused" if host else "removed", "before": brief(site), "after": brief(host), "time": None}
        )
    totals = {}
    for key in ("dispatches", "executables", "flops", "bytes", "peak_transient_bytes"):
        first, second = (side["program"]["totals"][key] for side in (before, after))
        totals[key] = {
            "before": first,
            "after": second,
            "change": round(second / first - 1, 4)
            if first and second is not None
            else 0
            if first == second == 0
            else None,
        }
    conditions = [
        (side["backend"]["name"], side["backend"]["threads"], side["data"])
        for side in (before, after)
        if "backend" in side
    ]
    return {
        "schema": 1,
        "totals": totals,
        "time": time_change(before.get("total", {}), after.get("total", {})),
        "conditions": [dict(zip(("backend", "threads", "data"), each)) for each in conditions],
        "sites": sites,
    }


def regressions(report: Json, percent: float) -> list[str]:
    """Profiles are judged by time, of the whole call or else of their sites, and programs by their totals."""
    if report["conditions"]:
        times = (
            {"the call's time": report["time"]}
            if report["time"]
            else {f"the time at line {each['after']['line']}": each["time"] for each in report["sites"] if each["time"]}
        )
        changes = {name: time["change"] for name, time in times.items() if not time["within_noise"]}
        return [f"{name} grew by {change:.1%}" for name, change in changes.items() if change > percent / 100] or (
            ["the profiles share no timing"] if not times else []
        )
    changes = {key: entry["change"] for key, entry in report["totals"].items()}
    return [
        f"{key} grew by {change:.1%}" if change else f"{key} cannot be compared"
        for key, change in changes.items()
        if change is None or change > percent / 100
    ]
