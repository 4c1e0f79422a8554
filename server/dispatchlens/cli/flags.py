"""What a command is made of, and the flags that several commands share."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

_OTHER_SPELLINGS = {"--output": ["-o"], "--expected-output": ["--expected_output"]}


class Flag(NamedTuple):
    """An option such as `--line`, or a positional argument. One with neither `metavar` nor `choices` is a switch."""

    name: str
    meaning: str
    metavar: str | None = None
    choices: Sequence[str] | None = None
    parse: Callable[[str], object] = str
    default: object = None
    is_repeatable: bool = False
    is_required: bool = False
    dest: str | None = None
    """The attribute that holds the value, if that is not named for the flag. The name of a setting sets it."""
    writes: Literal["file", "folder"] | None = None
    """What the value names, if it is an output. That is checked before the command runs."""

    @property
    def attribute(self) -> str:
        return self.dest or self.name.lstrip("-").replace("-", "_")

    @property
    def spellings(self) -> list[str]:
        return [self.name, *_OTHER_SPELLINGS.get(self.name, ())]

    def add_to(self, parser: ArgumentParser) -> None:
        """Makes the parser take this flag."""
        if not self.name.startswith("-"):
            count = {(True, True): "+", (False, False): "?"}.get((self.is_required, self.is_repeatable))
            parser.add_argument(self.name, help=self.meaning, metavar=self.metavar, nargs=count)
        elif self.metavar is None and self.choices is None:
            parser.add_argument(self.name, help=self.meaning, action="store_true")
        else:
            parser.add_argument(
                *self.spellings,
                help=self.meaning,
                metavar=self.metavar,
                choices=self.choices,
                type=self.parse,
                default=self.default,
                action="append" if self.is_repeatable else "store",
                required=self.is_required,
                dest=self.dest,
            )


class Command(NamedTuple):
    """A command's help, its flags, and the function that runs it and returns its exit status."""

    summary: str
    flags: Sequence[Flag]
    examples: Sequence[str]
    run: Callable[[Namespace], int]
    is_rewrite: bool = False
    """Whether its output is its FILE in another form, so that it may be asked to work in place."""


def formats(*names: str) -> Flag:
    """Returns the `--format` flag. The first name is its default."""
    return Flag("--format", f"how to print the result (default: {names[0]})", choices=names, default=names[0])


FILE = Flag("file", "MLIR text or bytecode, an .onnx or .pt2 model, or - for standard input", "FILE", is_required=True)
TEXT_OR_JSON = formats("text", "json")
FINDING_FORMATS = formats("text", "json", "sarif")
NEW_FILE = Flag("--output", "the new file, or -", "PATH", is_required=True, writes="file")
NEW_FOLDER = Flag("--output", "the folder to write to", "DIR", is_required=True, writes="folder")
TARGET = Flag("--target", "only the variants that match", "GLOB", default="*")
BACKEND = Flag("--backend", "numba (ours, the default), iree, onnxruntime, several with commas, or '*'", "GLOB")
BY = Flag("--by", "group the sites", choices=("site", "export", "kind", "layer", "source"))
RING_SIZE = Flag("--buffer-size", "the size of the ring, a power of two (default: 16mib)", "SIZE")
CHUNK = Flag(
    "--chunk",
    "the module of a split file or pass log, from 1 (default: the last with sites and kernels)",
    "N",
    parse=int,
)

SETTINGS = (
    Flag("--trust", "load .pt2 files, which can run code, and use the paths and IREE flags in dispatchlens.toml"),
    Flag("--iree-path", "the folder of your own IREE tools", "DIR"),
    Flag(
        "--iree-compile-flag",
        "passed to iree-compile; write --iree-compile-flag=--x",
        "FLAG",
        is_repeatable=True,
        dest="iree_compile_flags",
    ),
    Flag("--dim", "the size of a named dimension of an ONNX model", "NAME=SIZE", is_repeatable=True, dest="dims"),
    Flag("--timeout", "seconds after which whatever executes is stopped (default: 300)", "SECONDS", parse=float),
)
READING = (CHUNK, *SETTINGS)
CALLING = (
    Flag("--function", "the function to call (default: one that reaches the selection, the only one, or main)", "NAME"),
    Flag(
        "--input",
        "an argument, perhaps after NAME=: @x.npy, 4xf32=1,2,3,4, 4x8xf32=1, a number, or a bare shape for synthetic "
        "data; @x.npz gives several",
        "SPEC",
        is_repeatable=True,
    ),
    Flag("--flagfile", "a file with more flags, one to a line, as for iree-run-module", "PATH"),
)
RUNNING = (
    Flag("--parameters", "weights in an .irpa, .safetensors or .gguf file", "[SCOPE=]FILE", is_repeatable=True),
    Flag("--threads", "how many threads to run on (default: all cores)", "N", parse=int),
    Flag("--memory-limit", "refuse a run that needs more (default: half of RAM)", "SIZE"),
)
SELECTING = (
    Flag("--line", "only the dispatch at this line", "N", parse=int, is_repeatable=True),
    Flag("--dispatch", "only the dispatches whose executable or export matches", "GLOB", is_repeatable=True),
)
ON_IREE = (
    Flag("--device", "IREE's device, such as local-task or vulkan (default: the one that the IR names)", "NAME"),
    Flag("--iree-run-flag", "passed to IREE's runtime tools", "FLAG", is_repeatable=True, dest="iree_run_flags"),
)
AGAINST = (
    Flag("--against", "compare the values with those of this program, or of this model in its framework", "REFERENCE"),
    Flag("--against-function", "the reference's function (default: the one of the same name)", "NAME"),
    Flag("--against-chunk", "the reference's module in a split file or pass log", "N", parse=int),
    Flag("--against-parameters", "the reference's weights (default: the same)", "[SCOPE=]FILE", is_repeatable=True),
    Flag("--against-compile-flag", "passed to iree-compile for the reference alone", "FLAG", is_repeatable=True),
    Flag("--against-iree-path", "the folder of the IREE tools for the reference", "DIR"),
    Flag("--against-backend", "numba (ours) or iree, for the reference (default: numba)", "NAME"),
)
TOLERANCES = (
    Flag("--rtol", "the relative tolerance (default: by element type)", "X", parse=float),
    Flag("--atol", "the absolute tolerance (default: by element type)", "X", parse=float),
)
