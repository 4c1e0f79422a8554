"""`dispatchlens benchmarks`."""

from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from dispatchlens.cli import flags
from dispatchlens.cli.flags import Command, Flag
from dispatchlens.cli.opening import open_workspace
from dispatchlens.cli.outputs import deliver_folder
from dispatchlens.cli.printing import show
from dispatchlens.cli.requests import call_from, selection_from
from dispatchlens.operations.benchmarks import BenchmarksRequest, benchmarks
from dispatchlens_analyses.rewrites.benchmarks import BenchmarkListing
from dispatchlens_analyses.units import counted
from dispatchlens_grammar.positions import cited


def _run(options: Namespace) -> int:
    request = BenchmarksRequest(
        call=call_from(options),
        selection=selection_from(options),
        target=options.target,
        prefers_stream=options.stream_form,
    )
    result = benchmarks(open_workspace(options), request)
    folder = Path(options.output)
    deliver_folder(options, result.files)
    show(options, _listing_lines(result.listing, folder), result.listing)
    return 0 if result.files else 1


def _listing_lines(listing: BenchmarkListing, folder: Path) -> Iterator[str]:
    for file, count in Counter(benchmark.file for benchmark in listing.benchmarks).items():
        yield f"{folder / file}: {counted(count, 'benchmark')}"
    for site in listing.skipped:
        yield f"Skipped {cited(site.line)}, {site.symbol}: {site.reason}"


COMMAND = Command(
    summary="Write standalone benchmark modules.",
    flags=[
        flags.FILE,
        flags.TEXT_OR_JSON,
        flags.NEW_FOLDER,
        flags.TARGET,
        Flag("--stream-form", "use stream ops for hal executables too, which every release of IREE reads"),
        *flags.SELECTING,
        *flags.CALLING,
        *flags.READING,
    ],
    examples=["model.mlir --output benchmarks", "model.mlir --line 120 --input 1x128xi64 --output benchmarks"],
    run=_run,
)
