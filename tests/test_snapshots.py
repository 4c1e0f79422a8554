"""Records what the static commands print and what the kernel compiler emits.

A refactoring leaves these files as they are. After a change that is meant to alter them, run `make snapshots` and read
the diff.
"""

import contextlib
import hashlib
import io
import json
import re
from pathlib import Path

import pytest
from syrupy.extensions.single_file import SingleFileSnapshotExtension, WriteMode

from dispatchlens.cli.main import main
from tests.emitting import BUILDS, emitted_llvm
from tests.snapshot_programs import SAMPLES

FILE = "model.mlir"


class TextSnapshot(SingleFileSnapshotExtension):
    file_extension = "txt"
    _write_mode = WriteMode.TEXT


@pytest.fixture
def recorded(snapshot):
    return snapshot.use_extension(TextSnapshot)


@pytest.fixture(scope="module", params=SAMPLES)
def saved_sample(request, tmp_path_factory):
    sample = SAMPLES[request.param]
    folder = tmp_path_factory.mktemp(request.param)
    (folder / FILE).write_text(sample.text(), "utf-8")
    return folder, [f"--input={spec}" for spec in sample.inputs]


@pytest.fixture
def input_flags(saved_sample, monkeypatch):
    """Changes to the sample's folder, so that messages name the file in the same way on every machine."""
    folder, flags = saved_sample
    monkeypatch.chdir(folder)
    return flags


def transcript(*words):
    """Returns a command, what it prints, and its exit status. JSON has its keys sorted."""
    output = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
    notes = io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(notes):
        status = main(words)
    printed = output.buffer.getvalue().decode()
    if printed.startswith("{"):
        printed = json.dumps(json.loads(printed), indent=1, sort_keys=True) + "\n"
    return f"$ dispatchlens {' '.join(words)}\n{printed}{notes.getvalue()}[exit {status}]\n\n"


def test_statistics(input_flags, recorded):
    formats = ("json", "verbose", "csv")
    assert "".join(transcript("stats", FILE, f"--format={name}", *input_flags) for name in formats) == recorded


def test_lowering(input_flags, recorded):
    formats = ("json", "text")
    assert "".join(transcript("lower", FILE, f"--format={name}", *input_flags) for name in formats) == recorded


def test_diagnostics(input_flags, recorded):
    text = Path(FILE).read_text("utf-8")
    Path("undefined.mlir").write_text(text.replace("%c0 = ", "%renamed = ", 1), "utf-8")
    Path("unclosed.mlir").write_text(text.replace("], sizes", ", sizes", 1), "utf-8")
    files = (FILE, "undefined.mlir", "unclosed.mlir")
    formats = ("json", "text")
    assert "".join(transcript("check", *files, f"--format={name}", *input_flags) for name in formats) == recorded


def without_repeats(benchmark):
    """Keeps the first two dispatches of each submission, which show how the others follow."""
    benchmark = re.sub(r"(?m)^( +stream.cmd.dispatch .*\n(?: +[rw][ow] .*\n)* +}.*\n)\1+", r"\1\1", benchmark)
    return re.sub(r"(?m)^ +%result0_([2-9]|\d\d)\b.* = flow.dispatch .*\n", "", benchmark)


def test_rewrites(input_flags, recorded):
    parts = [
        transcript("link", FILE, "--output=-"),
        transcript("instrument", FILE, "--output=-"),
        transcript("elide", FILE, "--output=-", "--larger-than=64"),
        transcript("benchmarks", FILE, "--output=benchmarks", "--format=json", *input_flags),
    ]
    parts += [
        f"==> {path.name}\n{without_repeats(path.read_text('utf-8'))}" for path in sorted(Path("benchmarks").glob("*"))
    ]
    assert "".join(parts) == recorded


def test_llvm(input_flags, recorded):
    """One build is kept as text, to show what changed. A digest of each other build shows whether anything did."""
    text = Path(FILE).read_text("utf-8")
    builds = {name: emitted_llvm(text, name) for name in BUILDS}
    digests = [
        f"; {symbol} {name} {hashlib.sha256(module.encode()).hexdigest()[:16]}\n"
        for name, modules in builds.items()
        for symbol, module in modules.items()
    ]
    listings = [f"\n; ==> {symbol}\n{module}" for symbol, module in builds["avx2"].items()]
    assert "".join(digests + listings) == recorded
