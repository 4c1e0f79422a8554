"""An optimised module is the same program, also on inputs that it was not tuned on. `MODULES=200` is the long run."""

import os
import random

import numpy as np
import pytest

from dispatchlens.workspace.inputs import from_array
from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.dry_runs import dry_run
from dispatchlens_hal.graph import building as graph_building
from dispatchlens_hal.iree.tools import IreeError
from dispatchlens_hal.optimizing import embedding
from dispatchlens_hal.optimizing.culprits import first_faulty
from dispatchlens_hal.optimizing.deviations import scaled_errors
from dispatchlens_hal.optimizing.steering import steering_inputs
from dispatchlens_hal.protocol.requests import OptimizeRequest
from tests.generated_kernels import generate
from tests.programs import contraction
from tests.support import IREE, assert_close, compiled, job, perform, program, small_integers

COUNT = int(os.environ.get("MODULES", "4"))
KEEP_F64 = "--iree-input-demote-f64-to-f32=false"


def elementwise(body, kind="tensor<?xf32>", result=None, header="", ending="return %y : $result"):
    """A function whose one kernel makes `%out` of each element `%in`."""
    result = result or kind
    elements = [each.rpartition("x")[2][:-1] for each in (kind, result)]
    return f"""{header}
func.func @main(%x: {kind}) -> {result} {{
  %axis = arith.constant 0 : index
  %size = tensor.dim %x, %axis : {kind}
  %empty = tensor.empty({"%size" if "?" in result else ""}) : {result}
  %y = linalg.generic {{indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}}
      ins(%x : {kind}) outs(%empty : {result}) {{
  ^bb0(%in: {elements[0]}, %unused: {elements[1]}):
    {body}
    linalg.yield %out : {elements[1]}
  }} -> {result}
  {ending.replace("$result", result)}
}}"""


# IREE 3.14 gives this window a batch dimension, and leaves `linalg.index` as it was.
MISCOMPILED = """func.func @main(%image: tensor<6x7x4xf32>, %window: tensor<3x3xf32>) -> tensor<4x5x4xf32> {
  %none = arith.constant dense<0.0> : tensor<4x5x4xf32>
  %sums = linalg.generic {indexing_maps = [affine_map<(y, x, c, i, j) -> (y + i, x + j, c)>, affine_map<(y, x, c, i, j) -> (i, j)>, affine_map<(y, x, c, i, j) -> (y, x, c)>],
      iterator_types = ["parallel", "parallel", "parallel", "reduction", "reduction"]}
      ins(%image, %window : tensor<6x7x4xf32>, tensor<3x3xf32>) outs(%none : tensor<4x5x4xf32>) {
  ^bb0(%pixel: f32, %weight: f32, %so_far: f32):
    %channel = linalg.index 2 : index
    %whole = arith.index_cast %channel : index to i32
    %gain = arith.sitofp %whole : i32 to f32
    %scaled = arith.mulf %pixel, %gain : f32
    %term = arith.mulf %scaled, %weight : f32
    %sum = arith.addf %so_far, %term : f32
    linalg.yield %sum : f32
  } -> tensor<4x5x4xf32>
  return %sums : tensor<4x5x4xf32>
}"""
MISCOMPILED_INPUTS = [np.ones((6, 7, 4), np.float32), np.ones((3, 3), np.float32)]
MISCOMPILED_RESULT = np.broadcast_to(9 * np.arange(4, dtype=np.float32), (4, 5, 4))

IN_PLACE = """func.func @main(%x: !torch.vtensor<[24],f32>, %cache: !torch.tensor<[24],f32>) -> !torch.vtensor<[24],f32> {
  %kept = torch.aten.abs %x : !torch.vtensor<[24],f32> -> !torch.vtensor<[24],f32>
  torch.overwrite.tensor.contents %kept overwrites %cache : !torch.vtensor<[24],f32>, !torch.tensor<[24],f32>
  %y = torch.aten.floor %x : !torch.vtensor<[24],f32> -> !torch.vtensor<[24],f32>
  return %y : !torch.vtensor<[24],f32>
}"""
_STATE = "util.global private mutable @state = dense<1.0> : tensor<24xf32>"
_GETTER = (
    "func.func @get() -> tensor<24xf32> {\n%s = util.global.load @state : tensor<24xf32>\nreturn %s : tensor<24xf32>\n}"
)
_STORE = "util.global.store %y, @state : $result\n"
DELAYED = elementwise(
    "%out = math.absf %in : f32",
    "tensor<24xf32>",
    header=_STATE,
    ending=f"%old = util.global.load @state : $result\n{_STORE}return %old : $result",
)
WITH_GETTER = elementwise(
    "%out = math.absf %in : f32", "tensor<24xf32>", header=f"{_STATE}\n{_GETTER}", ending=f"{_STORE}return %x : $result"
)


def optimized(text, inputs=None, embedding="all", expected=(), **settings):
    request = OptimizeRequest(
        job=job(text, inputs, **{"threads": 2, **settings}),
        budget=0.01,
        embedding=embedding,
        expected=tuple(map(from_array, expected)),
    )
    return perform(request)


@pytest.fixture(autouse=True)
def without_timing(monkeypatch):
    """No test here depends on a time, and timing takes most of a small search."""
    monkeypatch.setattr("dispatchlens_hal.optimizing.running.ModuleRunner.nanoseconds", lambda *_: 1000.0)
    monkeypatch.setattr("dispatchlens_hal.optimizing.running.ModuleRunner.export_times", lambda *_: {})


@pytest.fixture
def on_iree(tmp_path):
    def run(result, inputs, *flags):
        (tmp_path / "module.vmfb").write_bytes(result.binary)
        for number, values in enumerate(inputs):
            np.save(tmp_path / f"{number}.npy", values)
        specs = [f"--input=@{tmp_path}/{number}.npy" for number in range(len(inputs))]
        module = f"--module={tmp_path}/module.vmfb"
        IREE.run("iree-run-module", module, "--device=local-task", *specs, f"--output=@{tmp_path}/y.npy", *flags)
        return np.load(tmp_path / "y.npy")

    return run


@pytest.mark.parametrize("seed", range(COUNT))
def test_a_module_that_was_tuned_on_zeros_equals_numpy(seed, on_iree):
    outlier = (None, np.nan, None, np.inf)[seed % 4]
    with np.errstate(invalid="ignore"):
        kernel = generate(random.Random(30_000 + seed), outlier)
    try:
        text = compiled(kernel.dynamic_source if seed % 3 else kernel.source, "stream", KEEP_F64)
        result = optimized(text, [np.zeros_like(array) for array in kernel.inputs])
    except (IreeError, ProgramError) as error:
        assert "iree-compile" in error.message or "stock IREE fails" in error.message
        pytest.skip(error.message)
    assert "ours" in {site.chosen for site in result.optimization.dispatches}
    assert_close(on_iree(result, kernel.inputs), kernel.expected)


def test_byte_products_are_right_at_other_sizes_and_without_local_memory(on_iree):
    source = """func.func @main(%a: tensor<?x600xi8>, %b: tensor<600x520xi8>, %c: tensor<?x520xi32>) -> tensor<?x520xi32> {
      %y = linalg.matmul ins(%a, %b : tensor<?x600xi8>, tensor<600x520xi8>) outs(%c : tensor<?x520xi32>) -> tensor<?x520xi32>
      return %y : tensor<?x520xi32>
    }"""
    zeros = [np.zeros((40, 600), np.int8), np.zeros((600, 520), np.int8), np.zeros((40, 520), np.int32)]
    result = optimized(compiled(source), zeros)
    assert b"workgroup_local" not in result.build_files["module.mlir"]
    generator = np.random.default_rng(0)
    for rows in (1, 13, 97):
        left, right = (generator.integers(-128, 128, shape, np.int8) for shape in ((rows, 600), (600, 520)))
        got = on_iree(result, [left, right, np.zeros((rows, 520), np.int32)], "--task_worker_local_memory=1")
        assert_close(got, left.astype(np.int32) @ right)


_LATE = (
    "%i = linalg.index 0 : index\n%limit = arith.constant 7777 : index\n%late = arith.cmpi uge, %i, %limit : index\n"
)
_ZERO = "%zero = arith.constant 0.0 : f32\n"
HIDDEN_FAULTS = {
    "full-range integers": (
        elementwise("%out = arith.extsi %in : i8 to i32", "tensor<?xi8>", "tensor<?xi32>"),
        ("arith.extsi", "arith.extui"),
        [np.zeros(24, np.int8)],
    ),
    "the sizes 25xf32": (
        elementwise(f"{_LATE}{_ZERO}%out = arith.select %late, %zero, %in : f32"),
        ("constant 7777", "constant 24"),
        [small_integers((24,))],
    ),
    "a NaN": (
        elementwise(f"{_ZERO}%out = arith.maximumf %in, %zero : f32"),
        ("arith.maximumf", "arith.maxnumf"),
        [small_integers((24,))],
    ),
    "infinities": (
        elementwise(
            "%top = arith.constant 0x7F800000 : f32\n%is = arith.cmpf oeq, %in, %top : f32\n%out = arith.uitofp %is : i1 to f32"
        ),
        ("cmpf oeq", "cmpf ogt"),
        [small_integers((24,))],
    ),
    "other values": (elementwise("%out = math.absf %in : f32"), ("math.absf", "math.floor"), [np.ones(24, np.float32)]),
    "argument 1": (IN_PLACE, ("math.absf", "arith.negf"), None),
    "result 0 of call 2": (DELAYED, ("math.absf", "arith.negf"), None),
    "@get": (WITH_GETTER, ("math.absf", "arith.negf"), None),
}


@pytest.mark.parametrize("shown_by", HIDDEN_FAULTS)
def test_a_kernel_whose_fault_the_results_of_the_tuning_call_hide_is_left_out(shown_by, monkeypatch):
    source, (right, wrong), inputs = HIDDEN_FAULTS[shown_by]
    text = compiled(source)
    assert right in text
    spoiled = program(text.replace(right, wrong))
    exports = {export.reference: export for export in map(spoiled.export_at, spoiled.sites)}
    embeddable = embedding.embeddable
    monkeypatch.setattr(embedding, "embeddable", lambda export, *rest: embeddable(exports[export.reference], *rest))
    monkeypatch.setattr(graph_building, "_kernel_of", lambda dispatch: exports[dispatch.export.reference].kernel)

    optimization = optimized(text, inputs, function="main").optimization
    _, ours, *_ = optimization.trials
    assert (ours.status, ours.is_chosen) == ("differs", False)
    assert shown_by in ours.reason


def test_where_stock_iree_is_wrong_the_module_is_right_or_there_is_none(on_iree):
    text = compiled(MISCOMPILED)
    result = optimized(text, MISCOMPILED_INPUTS, embedding="auto")
    assert [trial.status for trial in result.optimization.trials] == ["differs", "ok"]
    assert_close(on_iree(result, MISCOMPILED_INPUTS), MISCOMPILED_RESULT)
    with pytest.raises(ProgramError, match="stock IREE miscompiles") as refusal:
        optimized(text, [np.zeros_like(array) for array in MISCOMPILED_INPUTS], embedding="none")
    assert refusal.value.op.name == "stream.cmd.dispatch"


def test_a_miscompile_that_only_large_integers_show_is_found():
    source = MISCOMPILED.replace("f32", "i32").replace("dense<0.0>", "dense<0>").replace("mulf", "muli")
    halved = (
        "%one = arith.constant 1 : i32\n%half = arith.shrsi %pixel, %one : i32\n%gain = arith.muli %half, %whole : i32"
    )
    source = source.replace("addf", "addi").replace("%gain = arith.sitofp %whole : i32 to i32", halved)
    with pytest.raises(ProgramError, match=r"stock IREE miscompiles.*full-range integers"):
        optimized(compiled(source), embedding="none")


def test_an_expected_output_decides():
    text = compiled(MISCOMPILED)
    optimization = optimized(text, MISCOMPILED_INPUTS, expected=[MISCOMPILED_RESULT.copy()]).optimization
    assert "the expected output" in optimization.trials[0].reason
    assert "the expected output" in {check.against for check in optimization.checks}
    with pytest.raises(ProgramError, match="neither does our CPU HAL"):
        optimized(text, MISCOMPILED_INPUTS, expected=[MISCOMPILED_RESULT + 1])


def test_each_result_has_the_tolerance_of_its_own_type():
    source = """func.func @main(%x: tensor<24xf32>) -> (tensor<24xf32>, tensor<24xi1>, tensor<24xf16>) {
      %y = math.exp %x : tensor<24xf32>
      %mask = arith.cmpf ogt, %x, %y : tensor<24xf32>
      %half = arith.truncf %x : tensor<24xf32> to tensor<24xf16>
      return %y, %mask, %half : tensor<24xf32>, tensor<24xi1>, tensor<24xf16>
    }"""
    checks = [check for check in optimized(compiled(source)).optimization.checks if check.call == "the tuning call"]
    assert [check.tolerance for check in checks] == pytest.approx([1e-3, 0, 2e-2])
    assert checks[0].error < 1e-6


def test_right_kernels_pass_in_a_program_that_enlarges_rounding():
    """Each step of the logistic map doubles a difference, so `exp`'s last bit decides the result."""
    steps = "\n".join(
        f"%rest{n} = arith.subf %one, %v{n} : $t\n%both{n} = arith.mulf %rest{n}, %v{n} : $t\n%v{n + 1} = arith.mulf %both{n}, %rate : $t"
        for n in range(24)
    )
    source = f"""func.func @main(%x: $t) -> $t {{
      %one = arith.constant dense<1.0> : $t
      %rate = arith.constant dense<3.9> : $t
      %size = math.absf %x : $t
      %negative = arith.negf %size : $t
      %start = math.exp %negative : $t
      %v0 = util.optimization_barrier %start : $t
      {steps}
      return %v24 : $t
    }}""".replace("$t", "tensor<4096xf32>")
    optimization = optimized(compiled(source)).optimization
    assert {site.chosen for site in optimization.dispatches} == {"ours"}
    assert optimization.checks[0].is_sensitive and optimization.checks[0].error > 1e-3


def test_the_memory_limit_holds():
    text = compiled(contraction("matmul", (512, 512), (512, 512), (512, 512)))
    with pytest.raises(ProgramError, match="the limit is 1 MiB"):
        optimized(text, embedding="none", memory_limit=1 << 20)


def test_indices_are_told_from_data():
    header = "func.func @main(%table: tensor<10xi32>, %x: tensor<20xi32>)"
    body = "%i = arith.index_cast %in : i32 to index\n%out = tensor.extract %table[%i] : tensor<10xi32>"
    lookup = program(
        compiled(elementwise(body, "tensor<20xi32>").replace("func.func @main(%x: tensor<20xi32>)", header))
    )
    assert steering_inputs(dry_run(lookup, lookup.entry_point(None))) == {1}


def test_a_huge_element_loosens_no_other():
    expected = np.float32([1e6, *np.linspace(1, 2, 99)])
    actual = expected + np.float32(0.2)
    errors = scaled_errors(actual, expected)
    assert errors[0] < 1e-6 and errors[1:].min() > 1e-2


@pytest.mark.parametrize("faulty", range(7))
def test_bisection_finds_the_first_faulty_kernel(faulty):
    tried = []

    def is_right(kernels):
        tried.append(kernels)
        return faulty not in kernels and 6 not in kernels

    assert first_faulty(range(7), is_right) == faulty
    assert len(tried) <= 3
    assert first_faulty(range(7), lambda _: None) is None
