"""Lays a report out as one page. The template escapes all text, and the policy admits only our own style and script."""

import base64
import hashlib
from pathlib import Path

import jinja2

from dispatchlens.operations.report import Report
from dispatchlens.report import comparisons, header, sections
from dispatchlens.report.rows import site_rows

_TEMPLATES = Path(__file__).with_name("templates")


def page_of(report: Report) -> str:
    """Returns the HTML of a report, which needs no other file."""
    sites = site_rows(report)
    style = (_TEMPLATES / "page.css").read_text("utf-8")
    script = (_TEMPLATES / "page.js").read_text("utf-8")
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    overview = [
        comparisons.drift(report, sites),
        comparisons.baseline(report, sites),
        sections.memory(report),
        sections.advice(report),
    ]
    beside = [comparisons.node_groups(report), comparisons.backends(report, sites), *comparisons.optimization(report)]
    details = [
        sections.peak(report, sites),
        sections.timeline(report, sites),
        sections.dependencies(report, sites),
        sections.other_functions(report),
    ]
    return environment.get_template("page.html").render(
        file_name=report.file_name,
        facts=header.facts(report),
        tiles=header.tiles(report),
        caveats=header.caveats(report),
        overview=list(filter(None, overview)),
        groups=sections.groups(report),
        dispatches=sections.dispatches(report, sites),
        comparisons=list(filter(None, beside)),
        pair=[sections.roofline(report, sites), sections.live_memory(report, sites)],
        details=list(filter(None, details)),
        style=style,
        style_digest=_policy_digest(style),
        script=script,
        script_digest=_policy_digest(script),
    )


def _policy_digest(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
