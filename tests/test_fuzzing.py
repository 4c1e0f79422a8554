"""Damaged input gives an answer or one of our own errors. `EXAMPLES=100000` makes these the long runs."""

import contextlib
import functools
import random
import tempfile
from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dispatchlens.comparing.changes import compare_profiles
from dispatchlens.errors import Error
from dispatchlens.formats.json_reports import as_json
from dispatchlens.formats.saved_profiles import parse_saved
from dispatchlens.operations.stats import Overview
from dispatchlens.wording.comparisons import comparison_table
from dispatchlens.wording.statistics import statistics_text
from dispatchlens.workspace.inputs import parse_inputs
from dispatchlens.workspace.settings import Settings
from dispatchlens.workspace.settings_files import parse_settings
from dispatchlens_analyses.captures import capture_summary, read_capture
from dispatchlens_analyses.checking import first_error, lint_findings, static_findings
from dispatchlens_analyses.errors import InputError, ProgramError
from dispatchlens_analyses.model.program import program_of
from dispatchlens_analyses.rewrites.benchmarks import plan_benchmarks
from dispatchlens_analyses.rewrites.instrumenting import instrument
from dispatchlens_analyses.rewrites.linking import link
from dispatchlens_analyses.statistics.iree_csv import csv_report
from dispatchlens_analyses.statistics.lowering import lowering
from dispatchlens_analyses.statistics.whole_program import statistics
from dispatchlens_grammar.document import Document
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_hal.compiler.library import KernelLibrary
from dispatchlens_hal.compiler.target import host_target
from dispatchlens_hal.device.parameters import parse_archive
from tests.mutations import damaged, damaged_bytes, random_edit
from tests.programs import FILL, N_TIMES, SLICES, UNTIL_SMALL, commands, step
from tests.support import EXAMPLES, IREE, ROOT, compiled, program, reprinted

SEEDS = st.integers(0, 1 << 48).map(random.Random)
DATA = ROOT / "tests" / "data"


@functools.cache
def samples():
    texts = [
        compiled(UNTIL_SMALL),
        compiled(N_TIMES, "flow"),
        compiled(SLICES, "executable-configurations"),
        commands(FILL + step(0, 64)),
    ]
    return [
        *(text.encode() for text in texts),
        reprinted(texts[3], "--mlir-print-op-generic", "--mlir-print-debuginfo"),
        (EXAMPLES / "dynamic.stream.mlir").read_bytes(),
    ]


def structure(document):
    chunks = [
        (chunk.start, chunk.end, [(op.name, op.start, op.end, op.line) for op in chunk.walk()])
        for chunk in document.chunks
    ]
    return chunks, [
        finding[1:4] + finding.span
        for chunk in document.chunks
        for batch in static_findings(chunk)
        for finding in batch
    ]


@given(SEEDS)
def test_the_parser_takes_any_text(seeded):
    text = damaged(seeded.choice(samples()), seeded)
    assert all(0 <= finding[3] <= finding[4] <= len(text) for finding in structure(Document(text))[1])


@given(SEEDS)
def test_the_analyses_take_any_text(seeded):
    for chunk in Document(damaged(seeded.choice(samples()), seeded)).chunks:
        report = statistics(program_of(chunk))
        assert len(as_json(report)["dispatches"]) == len(program_of(chunk).sites)
        assert "Dispatches" in statistics_text(report, Overview()) and "Dispatches" in csv_report(program_of(chunk))
        list(lint_findings(chunk))


@given(SEEDS)
def test_rewrites_and_the_compiler_take_any_text_that_passes_the_checks(seeded):
    text = damaged(seeded.choice(samples()), seeded)
    if first_error(Document(text).chunks[0]):
        return
    source = program(text)
    for attempt in (
        lambda: plan_benchmarks(source, source.sites).listing(),
        lambda: lowering(source, source.entry_point(None)),
        lambda: instrument(source, 1 << 16),
        lambda: link(source),
        lambda: [
            KernelLibrary().compile(export.kernel, host_target())
            for export in map(source.export_at, source.sites)
            if export
        ],
    ):
        with contextlib.suppress(ProgramError, MalformedError):
            assert attempt() is not None


@given(SEEDS)
def test_an_incremental_parse_equals_a_fresh_one(seeded):
    document = Document(seeded.choice(samples()))
    structure(document)
    for _ in range(3):
        start, end, replacement = random_edit(document.text, seeded)
        removed = document.text[start:end]
        for edit in [(start, end, replacement), (start, start + len(replacement), removed)][: seeded.choice((1, 2))]:
            document.edit(*edit)
            assert structure(document) == structure(Document(document.text))
        assert statistics(program_of(document.chunks[0])) == statistics(program_of(Document(document.text).chunks[0]))


def test_renaming_a_top_level_value_reaches_the_ops_that_use_it():
    document = Document(b"%one = arith.constant 1 : i32\n%sum = arith.addi %one, %one : i32\n")
    assert not structure(document)[1]
    document.edit(1, 4, b"two")
    assert [finding[1] for finding in structure(document)[1]] == ["undefined-value"] * 2


def test_a_binding_that_is_no_number_leaves_the_cost_unknown():
    text = compiled(SLICES, "executable-configurations").replace("binding(0)", "binding(first)")
    assert not structure(Document(text.encode()))[1]
    assert {site.flops for site in statistics(program(text)).dispatches} == {None}


def test_renaming_an_alias_reaches_the_ops_that_use_it():
    document = Document(b"#one = 1 : i32\nmodule {\n  util.global private @x = #one\n}\n")
    assert not structure(document)[1]
    document.edit(1, 4, b"two")
    assert [finding[1] for finding in structure(document)[1]] == ["undefined-alias"]


@given(SEEDS)
def test_the_capture_reader_names_a_byte(seeded):
    try:
        assert (
            capture_summary(read_capture(damaged_bytes((DATA / "capture-1.bin").read_bytes(), seeded))).lost_bytes >= 0
        )
    except InputError as error:
        assert "byte" in error.message


@functools.cache
def archives():
    from safetensors.numpy import save

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "x.safetensors").write_bytes(content := save({name: np.ones(4, np.float32) for name in "ab"}))
        IREE.run(
            "iree-convert-parameters", f"--parameters={folder}/x.safetensors", "--splat=b", f"--output={folder}/x.irpa"
        )
        return Path(folder, "x.irpa").read_bytes(), content


@given(SEEDS)
def test_the_weight_readers_stay_inside_the_file(seeded):
    with contextlib.suppress(ValueError):
        for length, read in parse_archive(
            np.frombuffer(damaged_bytes(seeded.choice(archives()), seeded), np.uint8)
        ).values():
            assert length > 1 << 20 or read().size == length


@given(SEEDS)
def test_input_specs(seeded):
    spec = damaged(
        seeded.choice([b"2x2xi32=[1 2][3 4]", b"4x8xf16=1.5", b"50x24xbf16", b"-7", b"2xcomplex<f32>=1,2", b"3xi4=7"]),
        seeded,
    )
    with contextlib.suppress(Error):
        parsed, *_ = parse_inputs([spec.decode("latin-1")])
        assert parsed.values is None or parsed.values.size in (1, np.prod(parsed.shape, dtype=object))


@given(SEEDS)
def test_settings(seeded):
    content = damaged((DATA / "settings-1.toml").read_bytes(), seeded)
    try:
        assert isinstance(parse_settings(content, Path("settings.toml")), Settings)
    except Error as error:
        assert "settings.toml" in error.message


@given(SEEDS)
def test_saved_profiles(seeded):
    content = (DATA / "profile-1.json").read_bytes()
    before = parse_saved(content, "before.json")
    try:
        after = parse_saved(damaged(content, seeded), "after.json")
    except Error as error:
        assert "after.json" in error.message
    else:
        assert list(comparison_table(compare_profiles(before, before.program, after, after.program)))
