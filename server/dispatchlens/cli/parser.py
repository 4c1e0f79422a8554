"""The commands and their flags."""

import argparse
from collections.abc import Callable
from typing import Any, NamedTuple

from dispatchlens import __version__

Flag = tuple[str, dict[str, Any]]


def flag(name: str, meaning: str, metavar: str | None = None, **options: Any) -> Flag:
    return name, {
        "help": meaning,
        **(
            {"metavar": metavar}
            if metavar
            else {}
            if "choices" in options
            else {"action": "store_true", "default": None}
        ),
        **options,
    }


def formats(*names: str) -> Flag:
    return flag("--format", f"how to print the result (default: {names[0]})", choices=names, default=names[0])


def output(meaning: str, metavar: str = "PATH", required: bool = True) -> Flag:
    return flag("--output", meaning, metavar, required=required)


FILE = flag("file", "MLIR text or bytecode, or - for standard input", "FILE")
READING = [
    flag(
        "--chunk", "the module of a split file or pass log, from 1 (default: the last with a dispatch)", "N", type=int
    ),
    flag("--trust", "use the paths and IREE flags in dispatchlens.toml"),
    flag("--iree-path", "the folder of your own IREE tools", "DIR"),
    flag(
        "--iree-compile-flag",
        "passed to iree-compile; write --iree-compile-flag=--x",
        "FLAG",
        action="append",
        dest="iree_compile_flags",
    ),
    flag("--timeout", "seconds after which whatever executes is stopped (default: 300)", "SECONDS", type=float),
]
CALLING = [
    flag("--function", "the function to call (default: one that reaches the selection, the only one, or main)", "NAME"),
    flag(
        "--input",
        "one argument: @x.npy, 4xf32=1,2,3,4, 4x8xf32=1, a number, or a bare shape for synthetic data",
        "SPEC",
        action="append",
    ),
]
RUNNING = [
    *CALLING,
    flag("--parameters", "weights in an .irpa or .safetensors file", "[SCOPE=]FILE", action="append"),
    flag("--threads", "how many threads to run on (default: all cores)", "N", type=int),
    flag("--memory-limit", "refuse a run that needs more (default: half of RAM)", "SIZE"),
]
SELECTING = [
    flag("--line", "only the dispatch at this line", "N", type=int, action="append"),
    flag("--dispatch", "only the dispatches whose executable or export matches", "GLOB", action="append"),
]
ON_IREE = [
    flag("--device", "IREE's device, such as local-task or vulkan (default: the one that the IR names)", "NAME"),
    flag("--iree-run-flag", "passed to IREE's runtime tools", "FLAG", action="append", dest="iree_run_flags"),
]
TOLERANCES = [
    flag(f"--{name}", f"the {kind} tolerance (default: by element type)", "X", type=float)
    for name, kind in (("rtol", "relative"), ("atol", "absolute"))
]
BACKEND = flag("--backend", "numba (ours), iree, or a glob such as '*' for both (default: numba)", "GLOB")
RING = flag("--buffer-size", "the size of the ring, a power of two (default: 16mib)", "SIZE")
TEXT_OR_JSON = formats("text", "json")


class Command(NamedTuple):
    module: str
    summary: str
    flags: list[Flag]
    examples: list[str]


COMMANDS = {
    "serve": Command(
        "serving",
        "Run the language server on standard input and output.",
        [flag("--stdio", "accepted, for editors that add it")],
        [""],
    ),
    "check": Command(
        "reading",
        "Report static errors and lints.",
        [
            flag("files", "files to check, every chunk of each", "FILE", nargs="+"),
            formats("text", "json", "sarif"),
            flag("--iree", "also run IREE's verifier"),
            flag("--disable", "turn a lint off", "LINT", action="append", dest="disabled_lints"),
            *CALLING,
            *READING[1:],
        ],
        ["model.mlir", "*.mlir --format sarif --disable needless-serial"],
    ),
    "stats": Command(
        "reading",
        "Print counts, costs, memory and dependencies.",
        [
            FILE,
            formats("pretty", "verbose", "csv", "json"),
            output("write here instead of standard output", required=False),
            flag(
                "--fail-if",
                "exit with 1 if this holds, such as 'dispatches > 200' or 'peak > 64mib'",
                "BUDGET",
                action="append",
            ),
            *CALLING,
            *READING,
        ],
        ["model.mlir", "model.mlir --input 1x128xi64 --format json", "model.mlir --fail-if 'dispatches > 200'"],
    ),
    "lower": Command(
        "reading",
        "List the allocations and commands that a function records.",
        [FILE, TEXT_OR_JSON, *CALLING, *READING],
        ["model.flow.mlir"],
    ),
    "run": Command(
        "running",
        "Call a function on our CPU HAL.",
        [
            FILE,
            TEXT_OR_JSON,
            flag(
                "--output",
                "once per result: @PATH.npy to save it, - to print it, or nothing to drop it",
                "@PATH",
                action="append",
            ),
            flag(
                "--expected-output",
                "once per result: what it should be, spelled like an input",
                "SPEC",
                action="append",
            ),
            flag("--scalar", "use the plain scalar schedule, which is slow and sums in order"),
            *TOLERANCES,
            *RUNNING,
            *READING,
        ],
        [
            "model.mlir --input @x.npy --output @y.npy",
            "model.mlir --input 4xf32=1,2,3,4 --expected-output 4xf32=2,4,6,8",
        ],
    ),
    "profile": Command(
        "running",
        "Time each dispatch, and the whole call.",
        [
            FILE,
            TEXT_OR_JSON,
            BACKEND,
            flag("--save", "also write the profile here, for diff and report", "PATH"),
            flag("--import", "take the times from an iree-profile bundle or its JSON lines", "PATH", dest="imported"),
            flag("--top", "rows of the table; 0 is all (default: 25)", "N", type=int, default=25),
            *SELECTING,
            *RUNNING,
            *ON_IREE,
            *READING,
        ],
        ["model.mlir", "model.mlir --dispatch '*matmul*' --threads 1", "model.mlir --backend '*' --save before.json"],
    ),
    "trace": Command(
        "running",
        "Run with instrumentation, or decode a capture.",
        [
            (FILE[0], FILE[1] | {"nargs": "?"}),
            TEXT_OR_JSON,
            flag("--memory", "record every load and store"),
            flag("--watch", "summarise the value that is defined at this line of a kernel", "LINE", type=int),
            RING,
            flag("--save", "write the capture in IREE's format", "PATH.bin"),
            flag("--perfetto", "write a timeline in the Chrome trace format", "PATH.json"),
            flag("--capture", "decode this capture, ours or IREE's, instead of running", "PATH.bin"),
            flag("--records", "list the records one by one"),
            *SELECTING,
            *RUNNING,
            *READING,
        ],
        ["model.mlir --memory", "model.mlir --perfetto timeline.json", "--capture capture.bin model.mlir"],
    ),
    "sanitize": Command(
        "running",
        "Run with NaN, bounds, initialisation and race checks.",
        [
            FILE,
            formats("text", "json", "sarif"),
            flag(
                "--only",
                "just this check",
                choices=("nan", "bounds", "uninitialized", "race", "division"),
                action="append",
            ),
            *SELECTING,
            *RUNNING,
            *READING,
        ],
        ["model.mlir --input @x.npy", "model.mlir --only nan"],
    ),
    "verify": Command(
        "running",
        "Compare our results with IREE's, dispatch by dispatch.",
        [
            FILE,
            formats("text", "json", "sarif"),
            output("write the reproducer of a mismatch here", "DIR", False),
            *TOLERANCES,
            *SELECTING,
            *RUNNING,
            *ON_IREE,
            *READING,
        ],
        ["model.mlir --input @x.npy", "model.mlir --iree-compile-flag=--iree-opt-level=O3 --output bug"],
    ),
    "benchmarks": Command(
        "writing",
        "Write standalone benchmark modules.",
        [
            FILE,
            TEXT_OR_JSON,
            output("the folder to write to", "DIR"),
            flag("--target", "only the variants that match", "GLOB", default="*"),
            flag("--stream-form", "use stream ops for hal executables too, which every release of IREE reads"),
            *SELECTING,
            *CALLING,
            *READING,
        ],
        ["model.mlir --output benchmarks", "model.mlir --line 120 --input 1x128xi64 --output benchmarks"],
    ),
    "extract": Command(
        "writing",
        "Write a reproducer: one dispatch, its real operands and our results.",
        [FILE, TEXT_OR_JSON, output("the folder to write to", "DIR"), *SELECTING, *RUNNING, *READING],
        ["model.mlir --line 120 --input @x.npy --output bug"],
    ),
    "instrument": Command(
        "writing",
        "Add dispatch instrumentation to stream IR.",
        [FILE, output("the new file, or -"), RING, *READING],
        ["model.mlir --output instrumented.mlir"],
    ),
    "link": Command(
        "writing",
        "Merge executables into one.",
        [
            FILE,
            output("the new file, or -"),
            flag("--target", "only the variants that match", "GLOB", default="*"),
            *READING,
        ],
        ["model.mlir --output linked.mlir", "model.mlir --target 'llvm*' --output linked.mlir"],
    ),
    "elide": Command(
        "writing",
        "Copy a file without its large constants.",
        [
            FILE,
            output("the new file, or -"),
            flag("--larger-than", "constants up to this size stay (default: 1kib)", "SIZE", default="1kib"),
            *READING,
        ],
        ["huge.mlir --output small.mlir"],
    ),
    "diff": Command(
        "comparing",
        "Compare two programs, or two saved profiles.",
        [
            flag("before", "a file of IR, or a saved profile", "A"),
            flag("after", "another of the same kind", "B"),
            TEXT_OR_JSON,
            flag(
                "--threshold",
                "exit with 1 if time (profiles) or a total (programs) grows by more than this",
                "PERCENT",
                type=float,
            ),
            *CALLING,
            *READING,
        ],
        ["old.mlir new.mlir", "before.json after.json --threshold 10"],
    ),
    "report": Command(
        "comparing",
        "Write one self-contained page of pictures and tables.",
        [
            FILE,
            output("the page to write", "PATH.html"),
            flag("--static", "run nothing: only costs, memory and dependencies"),
            flag("--baseline", "a saved profile to compare with", "PATH"),
            BACKEND,
            *RUNNING,
            *ON_IREE,
            *READING,
        ],
        ["model.mlir --output report.html", "model.mlir --backend '*' --output report.html"],
    ),
}


def build_parser(only: str | None = None) -> argparse.ArgumentParser:
    """Adding every command's flags takes longer than some commands do, so `only` names the one that needs them."""
    layout: Callable[..., argparse.HelpFormatter] = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(
        "dispatchlens",
        description="Costs, timings and benchmarks of IREE dispatches, on the line of IR.",
        epilog=(
            "examples:\n  iree-compile model.mlir --compile-to=stream ... -o model.stream.mlir\n  dispatchlens stats "
            "model.stream.mlir\n  dispatchlens profile model.stream.mlir"
        ),
        formatter_class=layout,
    )
    parser.add_argument("--version", action="version", version=f"dispatchlens {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, command in COMMANDS.items():
        examples = "\n".join(f"  dispatchlens {name} {example}".rstrip() for example in command.examples)
        inner = commands.add_parser(
            name,
            help=command.summary,
            description=command.summary,
            epilog=f"examples:\n{examples}",
            formatter_class=layout,
            allow_abbrev=False,
        )
        for spelled, options in command.flags if only in (None, name) else ():
            inner.add_argument(spelled, *(["-o"] if spelled == "--output" else []), **options)
    return parser
