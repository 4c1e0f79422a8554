"""Findings as a SARIF 2.1.0 log, which code scanning services read."""

import os
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from dispatchlens import __version__
from dispatchlens.formats.json_reports import json_bytes
from dispatchlens.workspace.findings import LocatedMessage, ReportedFinding
from dispatchlens_analyses.lints import LINTS

_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"


def sarif_log(findings: Sequence[ReportedFinding]) -> bytes:
    """Returns a log of one run with these findings."""
    codes = sorted({finding.code for finding in findings})
    driver = {"name": "dispatchlens", "version": __version__, "rules": [_rule(code) for code in codes]}
    run = {
        "tool": {"driver": driver},
        "columnKind": "unicodeCodePoints",
        "results": [_result(finding) for finding in findings],
    }
    return json_bytes({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]})


def _message(text: str) -> object:
    """A single brace would start a placeholder."""
    return {"text": text.replace("{", "{{").replace("}", "}}")}


def _rule(code: str) -> object:
    description = code
    if lint := LINTS.get(code):
        first_paragraph = lint.explanation.partition("\n\n")[0]
        description = " ".join(first_paragraph.split())
    return {"id": code, "shortDescription": _message(description)}


def _result(finding: ReportedFinding) -> object:
    related = [
        {"physicalLocation": _physical_location(other), "message": _message(other.message)} for other in finding.related
    ]
    return {
        "ruleId": finding.code,
        "level": finding.severity if finding.severity in ("error", "warning") else "note",
        "message": _message(finding.message),
        "locations": [{"physicalLocation": _physical_location(finding)}],
        "relatedLocations": related,
    }


def _physical_location(place: LocatedMessage) -> object:
    return {
        "artifactLocation": {"uri": _uri(place.file)},
        "region": {"startLine": place.line, "startColumn": place.column},
    }


def _uri(file: str) -> str:
    """Returns a `file:` URI for an absolute path, and a relative reference for any other."""
    path = Path(file)
    return path.as_uri() if path.is_absolute() else quote(os.fsencode(path.as_posix()))
