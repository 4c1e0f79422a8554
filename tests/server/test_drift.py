"""`verify --against` blames the site that was made wrong, for the right reason, and no other."""

import json

import numpy as np
import pytest
from pygls.exceptions import JsonRpcException

import dispatchlens
from tests import drift_programs
from tests.drift_programs import FAULTY, ROUNDED, row_sums
from tests.support import iree_results, lens, lens_json, lines_with

OVERFLOWING, SOUND, _ = FAULTY["overflow"]


@pytest.fixture
def compare(tmp_path):
    """Gives a function that saves two programs and their inputs, and returns the words that compare them."""

    def save(program, reference, inputs=None):
        (tmp_path / "program.mlir").write_text(program)
        (tmp_path / "reference.mlir").write_text(reference)
        flags = []
        for number, values in enumerate(inputs or drift_programs.inputs()):
            np.save(tmp_path / f"{number}.npy", values)
            flags.append(f"--input=@{tmp_path / f'{number}.npy'}")
        return ["verify", tmp_path / "program.mlir", "--against", tmp_path / "reference.mlir", *flags]

    return save


def relative_error(values, reference):
    return np.linalg.norm(values - reference) / np.linalg.norm(reference)


def lines_of_middle(program):
    return range(lines_with(program, "%middle =")[0], lines_with(program, "%middle_kept =")[0])


@pytest.mark.parametrize("cause", FAULTY)
def test_the_site_and_the_cause_are_named(cause, compare):
    program, reference, op = FAULTY[cause]
    report = lens_json(*compare(program, reference), status=1)
    (finding,) = report["findings"]
    assert finding["code"] == "drift"
    assert finding["line"] in lines_of_middle(program)
    assert report["blame"]["cause"] == cause
    assert report["blame"]["result_error_if_fixed"] < 1e-5
    assert [place["line"] for place in finding["related"]] == lines_with(program, op)


def test_a_narrow_accumulator_is_named_and_the_inputs_are_converted(compare):
    rows = np.random.default_rng(0).uniform(0.5, 1.5, (16, 8192)).astype(np.float32)
    report = lens_json(*compare(row_sums("f16"), row_sums("f32"), [rows]), status=1)
    assert report["blame"]["cause"] == "narrow-accumulator"


@pytest.mark.parametrize("backend", ["numba", "iree"])
def test_rounding_is_no_finding_and_its_error_is_that_of_iree(backend, compare):
    report = lens_json(*compare(*ROUNDED), "--backend", backend)
    (ours,), (theirs,) = (iree_results(program, drift_programs.inputs()) for program in ROUNDED)
    assert (report["findings"], report["unpaired"]) == ([], [])
    assert report["result_error"] == pytest.approx(relative_error(ours, theirs), rel=0.3)
    assert report["values"][0]["relative_error"] < 1e-6


def test_one_source_under_two_sets_of_flags_is_paired_across_layouts(compare):
    report = lens_json(*compare(SOUND, SOUND), "--iree-compile-flag=--iree-opt-data-tiling")
    assert not report["findings"]
    assert len(report["values"]) >= 3
    assert max(value["relative_error"] for value in report["values"]) < 1e-5


def test_the_blamed_site_of_both_programs_runs_on_iree(compare, tmp_path):
    lens(*compare(*FAULTY["saturation"][:2]), "--output", tmp_path / "blamed", status=1)
    for side, limit in (("program", 0.5), ("reference", 6)):
        (module,) = (tmp_path / "blamed" / side).glob("*.mlir")
        (operand,) = map(np.load, module.parent.glob("in*.npy"))
        (result,) = iree_results(module.read_text(), [operand], flags=["--compile-from=stream"])
        np.testing.assert_array_equal(result, np.minimum(operand, limit))


def test_programs_that_cannot_be_compared_are_refused(compare):
    assert "3 arguments, and the reference takes 1" in lens(*compare(SOUND, row_sums("f32")), status=1).stderr
    assert "needs --against" in lens(*compare(SOUND, SOUND)[:2], "--against-backend=iree", status=2).stderr


def test_the_api_gives_the_answer_of_the_command_line(compare):
    _, program, _, reference, *_ = words = compare(OVERFLOWING, SOUND)
    with dispatchlens.load(program) as ours, dispatchlens.load(reference) as theirs:
        answer = ours.verify("main", *drift_programs.inputs(), against=theirs)
    assert json.loads(json.dumps(answer)) == lens_json(*words, status=1)


@pytest.mark.asyncio(loop_scope="module")
async def test_the_editor_shows_each_error_and_extracts_the_blamed_site(compare, edit):
    program, reference, _ = FAULTY["cancellation"]
    words = compare(program, reference)
    printed = lens_json(*words, status=1)
    buffer = edit(program, "program.mlir")
    inputs = [flag.removeprefix("--input=") for flag in words[4:]]
    assert await buffer.execute("verify", against="reference.mlir", inputs=inputs) == printed
    (diagnostic,) = await buffer.coded("drift", 1)
    assert diagnostic.range.start.line + 1 == printed["blame"]["line"]
    hints = await buffer.hints()
    for value in printed["values"][1:]:
        assert hints[value["line"] - 1].startswith(f"error {value['relative_error']:.1e}")

    written = await buffer.written("Extract the blamed", diagnostic.range)
    assert {path.parent.name for path in written} == {"program", "reference"}
    (page,) = await buffer.written("Open report", diagnostic.range)
    assert 'aria-label="Error along the program"' in page.read_text()

    buffer.replace("1000.0", "2.0")
    await buffer.coded("drift", 0)
    with pytest.raises(JsonRpcException, match="no site is blamed"):
        await buffer.execute("extractDrift")
