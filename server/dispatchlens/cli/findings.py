"""Findings as text, JSON or SARIF."""

from argparse import Namespace
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import quote

from dispatchlens import __version__
from dispatchlens.cli.context import deliver, show_report
from dispatchlens.errors import Place
from dispatchlens.workspace.files import json_bytes
from dispatchlens.workspace.sources import Source
from dispatchlens_analyses.findings import Finding
from dispatchlens_analyses.units import counted

Json = dict[str, Any]


def as_json(source: Source, finding: Finding) -> Json:
    def at(offset: int) -> Json:
        file, line, column, *_ = source.place(offset)
        return {"file": file, "line": line, "column": column, "offset": offset}

    related = [{**at(op.name_span[0]), "message": text} for op, text in finding.related]
    return {
        **at(finding.span[0]),
        "severity": finding.severity,
        "code": finding.code,
        "message": finding.message,
        "related": related,
    }


def show_findings(
    options: Namespace, report: Json, places: dict[tuple[str, int], Place], closing: Sequence[str] = ()
) -> int:
    """`places` has the place of each file and offset. Gives the exit status."""

    def as_text(report: Json) -> Iterator[str]:
        for finding in report["findings"]:
            passers = (
                f"; passed on by lines {', '.join(map(str, finding['passed_on'][:12]))}"
                if finding.get("passed_on")
                else ""
            )
            yield places[finding["file"], finding["offset"]].described(
                finding["severity"], f"{finding['message']}{passers} [{finding['code']}]"
            )
            yield from (
                places[each["file"], each["offset"]].described("note", each["message"]) for each in finding["related"]
            )
        counts = Counter(finding["severity"] for finding in report["findings"])
        yield (
            ", ".join(
                counted(count, severity, "notes" if severity == "information" else None)
                for severity, count in counts.items()
            )
            or "No findings."
        )
        yield from closing

    if options.format == "sarif":
        deliver(None, json_bytes(_sarif(report["findings"])))
    else:
        show_report(options, report, as_text)
    return int(any(finding["severity"] == "error" for finding in report["findings"]))


def places_in(source: Source, findings: Sequence[Json]) -> dict[tuple[str, int], Place]:
    return {
        (each["file"], each["offset"]): source.place(each["offset"])
        for finding in findings
        for each in (finding, *finding["related"])
    }


def _sarif(findings: Sequence[Json]) -> Json:
    from dispatchlens_analyses.lints import LINTS

    def location(entry: Json) -> Json:
        region = {"startLine": entry["line"], "startColumn": entry["column"]}
        return {
            "physicalLocation": {
                "artifactLocation": {"uri": quote(entry["file"].replace("\\", "/"), errors="replace")},
                "region": region,
            }
        }

    def rule(code: str) -> Json:
        return {
            "id": code,
            "shortDescription": {
                "text": " ".join(LINTS[code].explanation.partition("\n\n")[0].split()) if code in LINTS else code
            },
        }

    results = [
        {
            "ruleId": each["code"],
            "level": each["severity"] if each["severity"] in ("error", "warning") else "note",
            "message": {"text": each["message"]},
            "locations": [location(each)],
            "relatedLocations": [
                {**location(other), "message": {"text": other["message"]}} for other in each["related"]
            ],
        }
        for each in findings
    ]
    driver = {
        "name": "dispatchlens",
        "version": __version__,
        "rules": [rule(code) for code in sorted({each["code"] for each in findings})],
    }
    run = {"tool": {"driver": driver}, "columnKind": "unicodeCodePoints", "results": results}
    return {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}
