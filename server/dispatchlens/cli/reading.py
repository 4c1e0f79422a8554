"""The commands that only read: check, stats and lower."""

import sys
from argparse import Namespace

from dispatchlens.cli.context import deliver, note, settings_for, show_report, source_for, workbench
from dispatchlens.errors import UsageError
from dispatchlens_analyses.statistics.aggregate import csv_report


def check(options: Namespace) -> int:
    from dispatchlens.cli.findings import as_json, places_in, show_findings
    from dispatchlens.verifier import iree_findings
    from dispatchlens.workspace.sources import Source, read_text
    from dispatchlens_analyses.checking import lint_findings, static_findings
    from dispatchlens_grammar.document import Document

    entries, places, status = [], {}, 0
    for name in options.files:
        try:
            settings = settings_for(options, name)
            document = Document(read_text(name, settings))
        except UsageError as error:
            print(f"dispatchlens: {error}", file=sys.stderr)
            status = error.exit_status
            continue
        for number, chunk in enumerate(document.chunks):
            source = Source("<stdin>" if name == "-" else name, document, number)
            findings = [finding for found in static_findings(chunk) for finding in found]
            if not any(finding.severity == "error" for finding in findings):
                with workbench(options, (source, settings)) as bench, source.placing_errors():
                    shapes = bench.shapes() if source.program.sites else {}
                    findings += [
                        finding for found in lint_findings(chunk, shapes, settings.disabled_lints) for finding in found
                    ]
                    findings += (
                        iree_findings(chunk, settings) if options.iree and (chunk.module or not chunk.title) else []
                    )
            found = [as_json(source, finding) for finding in sorted(findings, key=lambda finding: finding.span)]
            entries += found
            places.update(places_in(source, found))
    if status and not entries and options.format == "text":
        return status
    return max(show_findings(options, {"schema": 1, "findings": entries}, places), status)


def stats(options: Namespace) -> int:
    opened = source, _ = source_for(options)
    if options.format == "csv" and not options.fail_if:
        with source.placing_errors():
            deliver(options.output, csv_report(source.program).encode())
        return 0

    from dispatchlens.budgets import parse_budget
    from dispatchlens.workspace.files import json_bytes
    from dispatchlens_analyses.statistics.pretty import pretty_report

    budgets = [parse_budget(text) for text in options.fail_if or ()]
    with workbench(options, opened) as bench:
        report = bench.stats()
    if options.format == "json":
        deliver(options.output, json_bytes(report))
    elif options.format == "csv":
        deliver(options.output, csv_report(source.program).encode())
    else:
        deliver(
            options.output,
            pretty_report(report, options.format == "verbose", None if source.original else source.program).encode(),
        )
    if any("expressions" in entry for entry in report["dispatches"]) and options.format != "json":
        note("some sizes are dynamic; give the inputs' shapes with --input to get numbers")
    breaches = [breach for budget in budgets if (breach := budget.breach(report))]
    for breach in breaches:
        print(f"dispatchlens: over budget: {breach}", file=sys.stderr)
    return int(bool(breaches))


def lower(options: Namespace) -> int:
    from dispatchlens.tables import lowering_table

    with workbench(options) as bench:
        bench.source.refuse_errors()
        report = bench.lower()
    for text in report["warnings"] + report["not_evaluated"]:
        print(f"dispatchlens: warning: {text}", file=sys.stderr)
    show_report(options, report, lowering_table)
    return 0
