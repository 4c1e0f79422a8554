"""`dispatchlens stats`."""

from argparse import Namespace

from dispatchlens.cli import flags
from dispatchlens.cli.flags import Command, Flag
from dispatchlens.cli.opening import open_whole_file, open_workspace
from dispatchlens.cli.outputs import deliver
from dispatchlens.cli.printing import complain, note
from dispatchlens.errors import UsageError, printable
from dispatchlens.formats.json_reports import as_json, json_bytes
from dispatchlens.operations.aggregate import aggregate_csv
from dispatchlens.workspace.settings import parse_size
from dispatchlens.workspace.workspace import Workspace


def _run(options: Namespace) -> int:
    if options.dumps:
        return _list_dumps(options)
    if options.format == "csv" and (options.by or options.memory_budget or options.codegen):
        raise UsageError("--format csv is IREE's own table, which has no place for --by, --codegen or --memory-budget")
    workspace = open_workspace(options)
    if options.format == "csv" and not options.fail_if:
        deliver(options, options.output, aggregate_csv(workspace, options.function).encode())
        return 0
    return _run_with_costs(workspace, options)


def _list_dumps(options: Namespace) -> int:
    from dispatchlens.operations.list_dumps import list_dumps
    from dispatchlens.wording.dumps import dump_table

    if options.format == "csv" or options.fail_if or options.codegen:
        raise UsageError("--dumps goes with neither --format csv nor --fail-if nor --codegen")
    listing = list_dumps(open_whole_file(options, options.file))
    text = "".join(f"{printable(line)}\n" for line in dump_table(listing))
    deliver(options, options.output, json_bytes(as_json(listing)) if options.format == "json" else text.encode())
    return 0


def _run_with_costs(workspace: Workspace, options: Namespace) -> int:
    # IREE's table alone needs none of these modules, and they take longer to import than it takes to make.
    from dispatchlens.cli.requests import call_from
    from dispatchlens.operations.stats import StatsRequest, stats
    from dispatchlens.wording.generated_code import codegen_lines
    from dispatchlens.wording.statistics import commented, statistics_text
    from dispatchlens.wording.summaries import summary_text

    is_verbose = options.format == "verbose"
    request = StatsRequest(
        call=call_from(options),
        budgets=tuple(options.fail_if or ()),
        with_excerpts=is_verbose,
        is_brief=options.format == "pretty",
        by=options.by,
        memory_budget=parse_size(options.memory_budget, "--memory-budget") if options.memory_budget else None,
        with_codegen=options.codegen,
    )
    outcome = stats(workspace, request)
    if options.format == "json":
        content = json_bytes(as_json(outcome.statistics, outcome.overview))
    elif options.format == "csv":
        content = aggregate_csv(workspace).encode()
    elif is_verbose:
        content = statistics_text(outcome.statistics, outcome.overview, outcome.excerpts).encode()
    else:
        content = summary_text(outcome.statistics, outcome.overview).encode()
    if options.codegen and options.format != "json":
        lines = ["", *codegen_lines(outcome.statistics, outcome.overview.executables or ())]
        content += "".join(commented(lines)).encode()
    deliver(options, options.output, content)
    if options.format != "json" and any(site.expressions for site in outcome.statistics.dispatches):
        note("some sizes are dynamic; give the inputs' shapes with --input to get numbers")
    for breach in outcome.breaches:
        complain("over budget", breach)
    fit = outcome.overview.memory_fit
    failures = [each for each in outcome.overview.executables or () if each.failure]
    for executable in failures:
        complain("error", f"@{executable.symbol} does not compile: {executable.failure}")
    return 1 if failures or outcome.breaches or (fit and fit.fits is False) else 0


COMMAND = Command(
    summary="Print counts, costs, memory and dependencies.",
    flags=[
        flags.FILE,
        flags.formats("pretty", "verbose", "csv", "json"),
        Flag("--output", "write here instead of standard output", "PATH", writes="file"),
        Flag(
            "--fail-if",
            "exit with 1 if this holds, such as 'dispatches > 200' or 'peak > 64mib'",
            "BUDGET",
            is_repeatable=True,
        ),
        flags.BY,
        Flag("--memory-budget", "find the largest dynamic size at which a call fits in this much", "SIZE"),
        Flag("--codegen", "have IREE compile each executable, and add its tile sizes, registers, spills and more"),
        Flag("--dumps", "list the passes of a log that changed each kernel, or the dispatches, FLOPs or peak"),
        *flags.CALLING,
        *flags.READING,
    ],
    examples=[
        "model.mlir",
        "model.mlir --input 1x128xi64 --by layer",
        "model.mlir --memory-budget 2gib",
        "model.mlir --codegen --iree-compile-flag=--iree-hal-target-device=hip "
        "--iree-compile-flag=--iree-rocm-target=gfx942",
        "model.mlir --fail-if 'dispatches > 200'",
    ],
    run=_run,
)
