"""`verify --against` sees through masks, padding and earlier errors, and names the first op that differs."""

import numpy as np
import pytest

from dispatchlens_hal.comparing import difference
from dispatchlens_hal.drift.differences import relative_error
from dispatchlens_hal.protocol.requests import DriftRequest, RecordRequest
from tests.support import compiled, job, kernel_program, perform

RANDOM = np.random.default_rng(0)
SCORES = RANDOM.normal(size=(64, 64)) * 3
ROWS = "tensor<16x32xf32>"
SAME = "affine_map<(i, j) -> (i, j)>"

PLACES = {
    "causal": ~np.tri(64, dtype=bool),
    "nearly all": np.arange(64 * 64).reshape(64, 64) >= 20,
    "one element": np.arange(64 * 64).reshape(64, 64) == 7,
}
FILLS = {
    **{f"{fill:g}": (lambda scores, fill=fill: fill) for fill in (-100, -1e4, -1e9, -np.inf, 1e6, 0)},
    **{f"added {fill:g}": (lambda scores, fill=fill: scores + fill) for fill in (-100, -1e4)},
    "two masks": lambda scores: scores - 1e4 * (1 + np.arange(64) % 2),
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("fill", FILLS)
def test_no_mask_or_padding_hides_an_error_of_the_other_elements(place, fill):
    is_filled = PLACES[place]
    right, wrong = (np.where(is_filled, FILLS[fill](SCORES), SCORES * factor) for factor in (1, 1.001))
    assert relative_error(wrong.ravel(), right.ravel()) == pytest.approx(1e-3, rel=0.05)
    assert difference(wrong.astype(np.float32), right.astype(np.float32))
    assert difference((right * 1.00001).astype(np.float32), right.astype(np.float32)) is None


@pytest.mark.parametrize("mask", [-1e4, -1e9, -np.inf])
def test_a_mask_that_a_narrow_type_rounds_or_overflows_is_no_error(mask):
    masked = np.where(PLACES["causal"], SCORES + mask, SCORES).ravel()
    with np.errstate(over="ignore"):
        assert relative_error(masked.astype(np.float16), masked.astype(np.float32)) < 1e-3


def test_padding_of_one_does_not_hide_small_data_and_a_saturated_sigmoid_is_no_padding():
    right, wrong = (np.where(PLACES["causal"], 1, SCORES * factor).ravel() for factor in (1e-5, 2e-5))
    assert relative_error(wrong, right) == pytest.approx(1)
    saturated = (1 / (1 + np.exp(-SCORES.ravel() - 30 * np.sign(SCORES.ravel())))).astype(np.float32)
    assert relative_error(saturated.astype(np.float16), saturated) < 1e-6


def test_a_mask_of_another_size_is_an_error():
    small, large = (np.where(PLACES["causal"], mask, SCORES).ravel() for mask in (-100, -1e4))
    assert relative_error(small, large) == pytest.approx(0.99)


@pytest.fixture
def drift(tmp_path):
    """Gives a function that compares two programs, and returns the result and the text of the op to look at."""

    def compare(program, reference, *inputs):
        text, reference_job = compiled(program), job(compiled(reference), inputs)
        recording = perform(RecordRequest(job=reference_job, folder=str(tmp_path)))
        result = perform(
            DriftRequest(job=job(text, inputs), reference=recording, reference_job=reference_job, folder=str(tmp_path))
        )
        lines = [text.split("\n")[place.line - 1] for finding in result.findings for place in finding.related]
        return result, "".join(lines)

    return compare


def elementwise(name, source, body, kind=ROWS, element="f32"):
    return f"""%{name}_empty = tensor.empty() : {kind}
  %{name} = linalg.generic {{indexing_maps = [{SAME}, {SAME}], iterator_types = ["parallel", "parallel"]}}
      ins({source} : {kind}) outs(%{name}_empty : {kind}) {{
  ^bb0(%v: {element}, %unused: {element}):
    {body}
    linalg.yield %y : {element}
  }} -> {kind}"""


def dense_gelu(half="arith.mulf %v, %half", function="erf", one=1.0, weight="%w"):
    body = f"""%half = arith.constant 0.5 : f32
    %two = arith.constant 2.0 : f32
    %one = arith.constant {one} : f32
    %halved = {half} : f32
    %curve = math.{function} %v : f32
    %gate = arith.addf %curve, %one : f32
    %y = arith.mulf %halved, %gate : f32"""
    return f"""func.func @main(%x: {ROWS}, %w: tensor<32x32xf32>, %other: tensor<32x32xf32>) -> {ROWS} {{
  %zeros = arith.constant dense<0.0> : {ROWS}
  %p = linalg.matmul ins(%x, {weight} : {ROWS}, tensor<32x32xf32>) outs(%zeros : {ROWS}) -> {ROWS}
  {elementwise("r", "%p", body)}
  return %r : {ROWS}
}}"""


@pytest.mark.parametrize(
    ("change", "op"),
    [
        ({"function": "tanh"}, "math.tanh"),
        ({"one": 1.1, "half": "arith.divf %v, %two"}, "arith.addf"),
        ({"weight": "%other"}, "linalg.matmul"),
    ],
)
def test_the_op_to_look_at_is_the_first_whose_values_differ(drift, change, op):
    inputs = [RANDOM.normal(size=shape).astype(np.float32) / 2 for shape in ((16, 32), (32, 32), (32, 32))]
    result, line = drift(dense_gelu(**change), dense_gelu(), *inputs)
    assert result.blame.cause == "different-result" and op in line


def two_steps(first, scale):
    second = f"%scale = arith.constant {scale} : f32\n    %y = arith.mulf %v, %scale : f32"
    return f"""func.func @main(%x: {ROWS}) -> {ROWS} {{
  {elementwise("a", "%x", first)}
  %kept = util.optimization_barrier %a : {ROWS}
  {elementwise("r", "%kept", second)}
  return %r : {ROWS}
}}"""


def test_a_fault_after_a_larger_error_that_types_explain_is_found(drift):
    through_f8 = """%narrow = arith.truncf %v : f32 to f8E5M2
    %wide = arith.extf %narrow : f8E5M2 to f32
    %y = math.absf %wide : f32"""
    reference = two_steps("%y = math.absf %v : f32", 2.0)
    values = RANDOM.normal(size=(16, 32)).astype(np.float32)
    assert drift(two_steps(through_f8, 2.0), reference, values)[0].blame is None
    result, line = drift(two_steps(through_f8, 2.04), reference, values)
    assert result.blame.own_error == pytest.approx(0.02, rel=0.01) and result.blame.error_of_inputs > 0.03
    assert "arith.mulf" in line


def test_two_programs_of_integers_must_be_equal(drift):
    def plus(number):
        kind = "tensor<16x32xi8>"
        body = f"%c = arith.constant {number} : i8\n    %y = arith.addi %v, %c : i8"
        return f"func.func @main(%x: {kind}) -> {kind} {{\n  {elementwise('r', '%x', body, kind, 'i8')}\n  return %r : {kind}\n}}"

    values = RANDOM.integers(-100, 100, (16, 32), np.int8)
    assert drift(plus(1), plus(1), values)[0].blame is None
    assert "arith.addi" in drift(plus(2), plus(1), values)[1]


@pytest.mark.parametrize(
    ("conversion", "element"),
    [
        ("%y = arith.fptoui %v : f32 to i8", "ui8"),
        ("%y = arith.fptosi %v : f32 to i8", "i8"),
        *(
            (
                f"""%low = arith.constant {low} : i32
    %high = arith.constant {low + 255} : i32
    %wide = arith.fptoui %v : f32 to i32
    %above = arith.maxsi %wide, %low : i32
    %clamped = arith.minsi %above, %high : i32
    %y = arith.trunci %clamped : i32 to i8""",
                element,
            )
            for low, element in ((0, "ui8"), (-128, "i8"))
        ),
    ],
    ids=["fptoui", "fptosi", "clamped to 0..255", "clamped to -128..127"],
)
def test_bytes_are_recorded_as_unsigned_if_their_values_are(tmp_path, conversion, element):
    body = f"""%out0 = linalg.generic {{indexing_maps = [{SAME}, {SAME}], iterator_types = ["parallel", "parallel"]}}
      ins(%in0 : {ROWS}) outs(%empty0 : tensor<16x32xi8>) {{
  ^bb0(%v: f32, %unused: i8):
    {conversion}
    linalg.yield %y : i8
  }} -> tensor<16x32xi8>"""
    text = kernel_program([ROWS], ["tensor<16x32xi8>"], body)
    recording = perform(RecordRequest(job=job(text, [np.full((16, 32), 100, np.float32)]), folder=str(tmp_path)))
    assert [tensor.element for tensor in recording.tensors] == ["f32", element]
