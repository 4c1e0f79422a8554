"""The commands that execute: run, profile, trace, sanitize and verify."""

import functools
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dispatchlens.cli.context import deliver, note, selection, show_report, source_for, workbench
from dispatchlens.errors import Error, UsageError
from dispatchlens.workspace.files import as_bytes, json_bytes, write_atomically, write_folder
from dispatchlens_analyses.units import counted

Json = dict[str, Any]
_PRINTED_ELEMENTS = 1024


def run(options: Namespace) -> int:
    for spec in options.output or ():
        if spec not in ("", "-") and not spec.startswith("@"):
            raise UsageError(f"--output takes @PATH.npy, - or nothing, not '{spec}'")
    with workbench(options, executes=True) as bench:
        from dispatchlens.workspace.inputs import from_array, parse_input

        expected = [None if spec in ("", "(ignored)") else parse_input(spec) for spec in options.expected_output or ()]
        answer = bench.execute("run", is_scalar=bool(options.scalar))
    import numpy as np

    from dispatchlens_analyses.host.values import array_type_text

    results = answer["results"]
    for flag, given in (("--output", options.output), ("--expected-output", expected)):
        if given and len(given) != len(results):
            raise UsageError(
                f"@{answer['function']} has {counted(len(results), 'result')}, "
                f"but {flag} is given {counted(len(given), 'time')}"
            )
    if answer["synthetic"]:
        note("the inputs are synthetic, so the results say nothing about real data")
    entries = []
    for place, result in enumerate(results):
        target = options.output[place] if options.output else "" if expected else "-"
        if target.startswith("@"):
            write_atomically(Path(target[1:]), as_bytes(result) if target.endswith(".npy") else result.tobytes())
        shown = result.reshape(-1)[:_PRINTED_ELEMENTS]
        values = [
            float(each)
            if result.dtype.kind in "fV" and np.isfinite(each)
            else int(each)
            if result.dtype.kind in "iub"
            else str(each)
            for each in shown
        ]
        entries.append(
            {
                "type": array_type_text(result.shape, from_array(result).element),
                "values": values if target == "-" else None,
                "truncated": target == "-" and shown.size < result.size,
                "file": target[1:] if target.startswith("@") else None,
                "mismatch": _mismatch(result, expected[place], options) if expected else None,
            }
        )

    def as_text(report: Json) -> Iterator[str]:
        for place, entry in enumerate(report["results"]):
            if entry["values"] is not None:
                values = [f"{each:.7g}" if isinstance(each, float) else str(each) for each in entry["values"]]
                yield f"{entry['type']}={' '.join(values)}{' ...' if entry['truncated'] else ''}"
            if expected and expected[place]:
                yield f"result {place}: {entry['mismatch'] or 'as expected'}"

    show_report(
        options,
        {
            "schema": 1,
            "function": answer["function"],
            "data": "synthetic" if answer["synthetic"] else "given",
            "results": entries,
        },
        as_text,
    )
    return int(any(entry["mismatch"] for entry in entries))


def _mismatch(result: Any, expected: Any, options: Namespace) -> str | None:
    import numpy as np

    from dispatchlens.workspace.inputs import from_array
    from dispatchlens_analyses.host.arguments import fits
    from dispatchlens_analyses.host.values import array_type_text
    from dispatchlens_hal.comparing import difference

    if expected is None:
        return None
    element = from_array(result).element
    is_number = not expected.shape and not result.shape
    if not is_number and not fits(
        result.shape, element, expected.shape, expected.element if expected.element[-2:] != "i4" else "i8"
    ):
        return (
            f"got {array_type_text(result.shape, element)}, "
            f"expected {array_type_text(expected.shape, expected.element)}"
        )
    if expected.values is None:
        return None
    wanted = np.broadcast_to(expected.values.reshape(-1), result.size).reshape(result.shape)
    return difference(
        result,
        wanted
        if is_number and wanted.dtype.kind == "f" and result.dtype.kind in "iub"
        else wanted.astype(result.dtype),
        options.rtol,
        options.atol,
    )


def profile(options: Namespace) -> int:
    with workbench(options, executes=not options.imported) as bench:
        chosen = selection(bench, options)
        report = bench.import_profile(Path(options.imported)) if options.imported else bench.profile(chosen)
        if options.save:
            from dispatchlens.diffing import outline
            from dispatchlens.profiles import saved_form

            deliver(options.save, json_bytes(saved_form(report, outline(bench))))
    from dispatchlens.tables import profile_table

    report["dispatches"] = [entry for entry in report["dispatches"] if chosen is None or entry["offset"] in chosen]
    show_report(options, report, functools.partial(profile_table, top=max(options.top, 0)))
    failures = [entry for entry in report["dispatches"] if entry["status"] == "failed"]
    for reason, entry in {entry["reason"]: entry for entry in reversed(failures)}.items():
        print(bench.source.place((entry.get("cause") or entry)["offset"]).described("error", reason), file=sys.stderr)
    return int(
        any(
            timing["status"] == "failed"
            for entry in report["dispatches"]
            for timing in (entry, *entry.get("backends", {}).values())
        )
    )


def trace(options: Namespace) -> int:
    from dispatchlens.tables import trace_table

    if not options.file and not options.capture:
        raise UsageError("trace needs a FILE to run, or a --capture to decode")
    report, content = _decoded(options) if options.capture else _traced(options)
    if options.records:
        from dispatchlens_analyses.captures import read_capture

        report["records"] = list(read_capture(content).records())
    show_report(options, report, trace_table)
    return 0


def _traced(options: Namespace) -> tuple[Json, bytes]:
    from dispatchlens.profiles import perfetto

    if options.perfetto and (options.memory or options.watch):
        raise UsageError("--perfetto needs true times, which --memory and --watch distort")
    with workbench(options, executes=True) as bench:
        extra = {"memory": options.memory, "capture": options.save or options.records, "timeline": options.perfetto}
        if options.watch:
            lines = bench.source.document.lines
            watched = next(
                (op for op in bench.program.chunk.walk() if op.start >= lines.start_of(options.watch - 1)), None
            )
            if bench.source.original or not watched or watched.line != options.watch:
                raise UsageError(f"no op of a kernel starts at line {options.watch}")
            extra["watch"] = watched.start
        report = bench.execute("trace", selection(bench, options), buffer_size=bench.settings.buffer_size, **extra)
    content: bytes = report.pop("capture", b"")
    if options.save:
        write_atomically(Path(options.save), content)
    if options.perfetto:
        write_atomically(Path(options.perfetto), json_bytes(perfetto({"timeline": [], **report})))
        report.pop("timeline", None)
    return report, content


def _decoded(options: Namespace) -> tuple[Json, bytes]:
    from dispatchlens_analyses.captures import read_capture, summarize
    from dispatchlens_analyses.errors import InputError
    from dispatchlens_analyses.rewrites.instrumenting import instrumented_sites

    try:
        content = Path(options.capture).read_bytes()
        report = summarize(read_capture(content))
    except OSError as error:
        raise UsageError(f"cannot read {options.capture}: {error.strerror}") from None
    except InputError as error:
        raise Error(f"{options.capture}: {error.message}") from None
    if options.file:
        source = source_for(options)[0]
        lines: dict[str, list[int]] = {}
        for site, export in instrumented_sites(source.program):
            lines.setdefault(export.name, []).append(source.line(site.op))
        for entry in report["sites"]:
            entry["line"] = lines[entry["export"]].pop(0) if lines.get(entry["export"]) else None
        if missing := sum(entry["line"] is None for entry in report["sites"]):
            note(f"{source.name} lacks {counted(missing, 'site')} of the capture")
    return report, content


def sanitize(options: Namespace) -> int:
    from dispatchlens.cli.findings import places_in, show_findings

    with workbench(options, executes=True) as bench:
        report = bench.findings(
            "sanitize", selection(bench, options), **({"checks": options.only} if options.only else {})
        )
    closing = (
        f"Checked {counted(len(report['sites']), 'dispatch')} on the Dispatch Lens CPU HAL with {report['data']} data: "
        f"{', '.join(report['checks'])}."
    )
    hint = ["`dispatchlens extract --line N` writes a reproducer of a site."] if report["findings"] else []
    return show_findings(options, report, places_in(bench.source, report["findings"]), [closing, *hint])


def verify(options: Namespace) -> int:
    from dispatchlens.cli.findings import places_in, show_findings

    with workbench(options, executes=True) as bench:
        report = bench.findings("verify", selection(bench, options), rtol=options.rtol, atol=options.atol)
    files, stand_ins = report.pop("files"), " and ".join(report["synthetic"])
    closing = [
        f"IREE agrees on {counted(len(report['agreed']), 'dispatch')}"
        + (f", with synthetic {stand_ins}, which says little about the real ones" if stand_ins else "")
        + "."
    ]
    reasons: dict[str, list[int]] = {}
    for entry in report["skipped"]:
        reasons.setdefault(entry["reason"], []).append(entry["line"])
    closing += [f"Not compared, line {', '.join(map(str, lines))}: {reason}" for reason, lines in reasons.items()]
    if files:
        closing.append(
            f"The reproducer is {write_folder(Path(options.output), files)[0]}"
            if options.output
            else "--output DIR writes its reproducer."
        )
    return show_findings(options, report, places_in(bench.source, report["findings"]), closing) or int(
        not report["agreed"]
    )
