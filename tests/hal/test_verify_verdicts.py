"""`verify` says whether our kernel or IREE's is wrong, and excuses only what rounding explains."""

import numpy as np
import pytest
from msgspec.structs import replace

from dispatchlens_hal.compiler import library
from dispatchlens_hal.compiler.emit import folds, functions
from dispatchlens_hal.measure import verifying_sites
from dispatchlens_hal.protocol.requests import VerifyRequest
from tests.programs import MISCOMPILED_WINDOW
from tests.support import compiled, job, lines_with, our_results, perform, program

ROWS = "affine_map<(n, k) -> (n, k)>"
RANDOM = np.random.default_rng(0)


def verified(source, *inputs, phase="stream"):
    return perform(VerifyRequest(job=job(compiled(source, phase), inputs, threads=1)))


def assert_quiet(result):
    assert (result.verification.findings, result.culprit, result.verification.call.status) == ([], None, "agrees")


def row_sums(element, length, total, term):
    rows, sums = f"tensor<4x{length}x{element}>", f"tensor<4x{total}>"
    zero, add = ("0", "addi") if total.startswith("i") else ("0.0", "addf")
    return f"""func.func @main(%rows: {rows}) -> {sums} {{
  %zeros = arith.constant dense<{zero}> : {sums}
  %sums = linalg.generic {{indexing_maps = [{ROWS}, affine_map<(n, k) -> (n)>], iterator_types = ["parallel", "reduction"]}}
      ins(%rows : {rows}) outs(%zeros : {sums}) {{
  ^bb0(%x: {element}, %sum: {total}):
    %term = {term}
    %next = arith.{add} %sum, %term : {total}
    linalg.yield %next : {total}
  }} -> {sums}
  return %sums : {sums}
}}"""


def elementwise(name, source, shape, given, made, body):
    return f"""  %{name}_empty = tensor.empty() : tensor<{shape}x{made}>
  %{name}_made = linalg.generic {{indexing_maps = [{ROWS}, {ROWS}], iterator_types = ["parallel", "parallel"]}}
      ins({source} : tensor<{shape}x{given}>) outs(%{name}_empty : tensor<{shape}x{made}>) {{
  ^bb0(%x: {given}, %out: {made}):
    {body}
    linalg.yield %y : {made}
  }} -> tensor<{shape}x{made}>
  %{name} = util.optimization_barrier %{name}_made : tensor<{shape}x{made}>
"""


def function(shape, given, made, body):
    return f"func.func @main(%a: tensor<{shape}x{given}>) -> tensor<{shape}x{made}> {{\n{body}  return %r : tensor<{shape}x{made}>\n}}"


QUANTIZE = """%scale = arith.constant 30000.0 : f32
    %t = math.tanh %x : f32
    %scaled = arith.mulf %t, %scale : f32
    %rounded = math.roundeven %scaled : f32
    %y = arith.fptosi %rounded : f32 to i16"""
# Whether a step is odd decides the result, so one unit in the last place of the tanh changes it entirely.
PARITY = """%one = arith.constant 1 : i16
    %odd = arith.andi %x, %one : i16
    %y = arith.sitofp %odd : i16 to f32"""
QUANTIZED = function(
    "128x128",
    "f32",
    "f32",
    elementwise("q", "%a", "128x128", "f32", "i16", QUANTIZE) + elementwise("r", "%q", "128x128", "i16", "f32", PARITY),
)
ACTIVATIONS = RANDOM.normal(size=(128, 128)).astype(np.float32)


@pytest.fixture
def plant(monkeypatch):
    """Gives `monkeypatch`, and keeps the kernels that are compiled meanwhile out of the disk cache."""
    monkeypatch.setattr(library, "read_entry", lambda group, key: None)
    monkeypatch.setattr(library, "write_entry", lambda group, key, code: None)
    return monkeypatch


def lose_last_step(plant):
    """Makes our vector sums leave out their last, partial vector."""
    steps = folds.vector_steps
    plant.setattr(folds, "vector_steps", lambda values, extent, width: steps(values, extent - extent % width, width))


def change_iree_outputs(plant, change):
    outputs = verifying_sites.outputs_on_iree
    plant.setattr(verifying_sites, "outputs_on_iree", lambda *given: [change(array) for array in outputs(*given)])


@pytest.mark.parametrize(
    ("source", "rows"),
    [
        (row_sums("i8", 4097, "i32", "arith.extsi %x : i8 to i32"), np.ones((4, 4097), np.int8)),
        (row_sums("f32", 1025, "f32", "math.absf %x : f32"), np.ones((4, 1025), np.float32)),
        # In order, this sum stops at 2,048, and the wrong one lies between that and the exact one.
        (
            row_sums("f16", 3001, "f16", "math.absf %x : f16"),
            np.array([[*[1] * 3000, 200]] * 4, np.float16),
        ),
    ],
    ids=["i32", "f32", "f16"],
)
def test_a_fault_in_our_vector_sum_is_ours(plant, source, rows):
    lose_last_step(plant)
    result = verified(source, rows)
    (finding,) = result.verification.findings
    assert (finding.code, result.culprit.side) == ("mismatch", "ours")
    assert [finding.line] == [result.culprit.line] == lines_with(compiled(source), "stream.cmd.dispatch")
    assert "Our fast kernel is wrong" in finding.message and not result.verification.agreed


def test_a_real_miscompile_is_irees():
    source = MISCOMPILED_WINDOW
    inputs = np.ones((9, 7, 4), np.int32), np.ones((3, 2), np.int32)
    assert (our_results(compiled(source), inputs)[0] == 6 * np.arange(6)[:, None]).all()
    assert verified(source, *inputs).culprit.side == "iree"


@pytest.mark.parametrize("phase", ["flow", "stream"])
def test_a_step_that_rounding_moves_is_excused_and_so_is_what_grows_from_it(phase):
    result = verified(QUANTIZED, ACTIVATIONS, phase=phase)
    assert_quiet(result)
    assert ["rounding explains" in caveat.reason for caveat in result.verification.caveats] == [True]
    assert "only by rounding that grows" in result.verification.call.reason


def test_one_step_is_not_excused_where_the_value_is_far_from_the_next(plant):
    fractions = np.tanh(ACTIVATIONS.astype(np.float64)) * 30000 % 1
    is_far = np.arange(fractions.size) == np.argmin(fractions)
    change_iree_outputs(plant, lambda array: array + is_far.astype(array.dtype))
    result = verified(QUANTIZED, ACTIVATIONS)
    assert result.culprit.side == "iree" and "1 of 16384 elements" in result.verification.findings[0].message


def test_a_poor_approximation_before_a_conversion_is_ours(plant):
    tanh = functions.FUNCTIONS["tanh"]
    plant.setitem(functions.FUNCTIONS, "tanh", lambda code, x: code.fmul(tanh(code, x), code.like(x, 1.00002)))
    assert verified(QUANTIZED, ACTIVATIONS).culprit.side == "ours"


def test_another_order_of_a_sum_that_cancels_agrees_unless_a_tolerance_is_given(plant):
    source = row_sums("f32", 1025, "f32", "arith.negf %x : f32")
    rows = RANDOM.normal(size=(4, 1025)).astype(np.float32)
    rows -= rows.mean(axis=1, keepdims=True)
    change_iree_outputs(plant, lambda array: np.cumsum(-rows[:, ::-1], axis=1)[:, -1].copy())
    sites = frozenset(site.op.start for site in program(compiled(source)).sites)
    request = VerifyRequest(job=job(compiled(source), [rows], selection=sites))
    result = perform(request)
    assert result.culprit is None and "rounding explains" in result.verification.caveats[0].reason
    assert perform(replace(request, atol=1e-9)).culprit.side == "iree"


def test_a_fault_in_a_later_turn_of_a_loop_is_not_taken_for_rounding(plant):
    """The first turn sums zeros, on which the planted fault does not show."""
    source = f"""func.func @main(%rows: tensor<4x1025xi32>, %turns: i32) -> tensor<4xi32> {{
      %zeros = arith.constant dense<0> : tensor<4xi32>
      %c0 = arith.constant 0 : i32
      %c1 = arith.constant 1 : i32
      %last = scf.for %turn = %c0 to %turns step %c1 iter_args(%so_far = %zeros) -> tensor<4xi32> : i32 {{
        %sums = linalg.generic {{indexing_maps = [{ROWS}, affine_map<(n, k) -> (n)>], iterator_types = ["parallel", "reduction"]}}
            ins(%rows : tensor<4x1025xi32>) outs(%so_far : tensor<4xi32>) {{
        ^bb0(%x: i32, %sum: i32):
          %term = arith.muli %x, %turn : i32
          %next = arith.addi %sum, %term : i32
          linalg.yield %next : i32
        }} -> tensor<4xi32>
        scf.yield %sums : tensor<4xi32>
      }}
      return %last : tensor<4xi32>
    }}"""
    lose_last_step(plant)
    result = verified(source, np.ones((4, 1025), np.int32), np.array(2, np.int32))
    assert (result.culprit.side, result.verification.call.status) == ("ours", "differs")
    assert [result.culprit.line] == lines_with(compiled(source), "stream.cmd.dispatch")


def test_a_wrong_small_row_that_a_later_site_scales_up_is_not_taken_for_rounding(plant):
    source = function(
        "32x32",
        "f32",
        "f32",
        elementwise("t", "%a", "32x32", "f32", "f32", "%y = math.tanh %x : f32")
        + elementwise("r", "%t", "32x32", "f32", "f32", "%y = math.log %x : f32"),
    )
    values = RANDOM.uniform(0.5, 1, (32, 32)).astype(np.float32)
    values[3] *= 1e-7
    assert_quiet(verified(source, values))
    tanh = functions.FUNCTIONS["tanh"]
    plant.setitem(functions.FUNCTIONS, "tanh", lambda code, x: code.fadd(tanh(code, x), code.like(x, 1e-6)))
    result = verified(source, values)
    assert (result.culprit.side, result.culprit.line) == (
        "ours",
        lines_with(compiled(source), "stream.cmd.dispatch")[0],
    )


def test_a_site_whose_constant_the_host_reads_back_is_compared():
    source = """func.func @main(%x: tensor<8xi32>, %offsets: tensor<1xi32>) -> tensor<4xi32> {
      %first = arith.constant 0 : index
      %offset = tensor.extract %offsets[%first] : tensor<1xi32>
      %start = arith.index_cast %offset : i32 to index
      %part = tensor.extract_slice %x[%start] [4] [1] : tensor<8xi32> to tensor<4xi32>
      %y = arith.muli %part, %part : tensor<4xi32>
      return %y : tensor<4xi32>
    }"""
    inputs = [np.arange(8, dtype=np.int32), np.int32([3])]
    verification = perform(VerifyRequest(job=job(compiled(source), inputs))).verification
    assert (verification.findings, len(verification.agreed), verification.call.status) == ([], 1, "agrees")
