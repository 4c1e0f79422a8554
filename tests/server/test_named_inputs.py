"""Inputs by name and from .npz files, arguments that are written in place, and unused arguments."""

import numpy as np
import pytest

import dispatchlens
from dispatchlens.workspace.inputs import parse_inputs
from dispatchlens.workspace.settings import file_of_input
from tests.support import compiled, lens, lens_json, our_run

PROGRAM = """
util.func public @subtract(
    %x: tensor<2x3xf32> {iree.abi.name = "x"}, %y: tensor<2x3xf32> {iree.abi.name = "past.0.key"},
    %unused: tensor<5xi64> {iree.abi.name = "index"}
) -> (tensor<2x3xf32> {iree.abi.name = "difference"}, tensor<2x3xf32> {iree.abi.name = "sum"}) {
  %difference = arith.subf %x, %y : tensor<2x3xf32>
  %sum = arith.addf %x, %y : tensor<2x3xf32>
  util.return %difference, %sum : tensor<2x3xf32>, tensor<2x3xf32>
}
util.func public @step(%row: !hal.buffer_view, %cache: !hal.buffer_view) -> !hal.buffer_view {
  %new = hal.tensor.import %row : !hal.buffer_view -> tensor<4xf32>
  %old = hal.tensor.import %cache : !hal.buffer_view -> tensor<4xf32>
  %sum = arith.addf %old, %new : tensor<4xf32>
  %kept = hal.tensor.alias %sum : tensor<4xf32> to %cache : !hal.buffer_view
  %done = util.optimization_barrier %kept : tensor<4xf32>
  %square = arith.mulf %done, %done : tensor<4xf32>
  %result = hal.tensor.export %square : tensor<4xf32> -> !hal.buffer_view
  util.return %result : !hal.buffer_view
}"""
X = np.arange(6, dtype=np.float32).reshape(2, 3)
Y = np.full((2, 3), 10, np.float32)
INDEX = np.zeros(5, np.int64)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    (path := tmp_path_factory.mktemp("named") / "model.mlir").write_text(compiled(PROGRAM))
    return path


@pytest.fixture(scope="module")
def module(path):
    with dispatchlens.load(path, threads=1) as module:
        yield module


def test_the_api_takes_names_in_any_order(module, tmp_path):
    np.savez(archive := tmp_path / "inputs.npz", **{"index": INDEX, "past.0.key": Y, "x": X})
    calls = [
        module.call("subtract", {"past.0.key": Y}, index=INDEX, x=X),
        module.call("subtract", Y, INDEX, x=X),
        module.call("subtract", "past.0.key=2x3xf32=10", "index=5xi64", x=f"@{archive}"),
        module.call("subtract", f"@{archive}"),
        module.call("subtract", np.load(archive)),
    ]
    for difference, _ in calls:
        np.testing.assert_array_equal(difference, X - Y)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([{"x": X, "past.0.keys": Y}], r"no input 'past.0.keys' \(did you mean 'past.0.key'\?\); it has x, past"),
        ([{"past.0.key": Y}], "also needs the inputs x, index"),
        ([{"x": X}, {"x": X}], "'x' is given twice"),
        ([X, Y, INDEX, {"x": X}], "but got 4"),
        ([X, Y[:1], INDEX], "input 'past.0.key' is 1x3xf32, .* size of 1 is not broadcast, .* dimension 0"),
        ([X.T, Y, INDEX], "input 'x' .* in another order"),
        ([X.astype(np.float64), Y, INDEX], "convert its elements"),
    ],
)
def test_a_wrong_input_is_named_with_its_cause(module, inputs, message):
    with pytest.raises(dispatchlens.Error, match=message):
        module.call("subtract", *inputs)


def test_run_matches_inputs_and_expectations_by_name(path, tmp_path):
    np.savez_compressed(tmp_path / "in.npz", X, **{"index": INDEX, "past.0.key": Y})
    np.savez(tmp_path / "out.npz", sum=X + Y, difference=X - Y)
    flags = "--function=subtract", "--input=@in.npz", "--expected-output=@out.npz"
    assert lens("run", path, *flags, cwd=tmp_path).stdout.count("as expected") == 2


@pytest.mark.parametrize("spec", ["a=@f", 'a="@f"', "a.0:b/c=@f", "a=1xi8=@f", "a=&1xi8=@f", "a@b= *f"])
def test_the_file_of_a_named_input_is_known_before_it_is_read(spec, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert file_of_input(spec) == "f"
    with pytest.raises(dispatchlens.Error, match="cannot read f"):
        parse_inputs([spec])


def test_a_type_is_not_taken_for_a_name():
    assert [(each.name, each.element) for each in parse_inputs(["index=7", "f32=1", "index=2xi32=1"])] == [
        (None, "index"),
        (None, "f32"),
        ("index", "i32"),
    ]


def test_a_written_argument_feeds_the_next_call(module):
    row = np.arange(4, dtype=np.float32)
    empty = np.zeros(4, np.float32)
    steps = [module.call("step", row, empty)]
    for _ in range(2):  # These are replayed.
        steps.append(module.call("step", row, **steps[-1].written))
    for number, results in enumerate(steps, 1):
        assert len(results) == 1 and list(results.written) == ["input1"]
        np.testing.assert_array_equal(results.written["input1"], number * row)
        np.testing.assert_array_equal(results[0], (number * row) ** 2)
    assert not empty.any()
    assert module.call("subtract", X, Y, INDEX).written == {}


def test_run_saves_written_arguments(path, tmp_path):
    flags = "--function=step", "--input=4xf32=1,2,3,4"
    first = lens_json("run", path, *flags, "--input=4xf32=1", "--written=@cache.npz", cwd=tmp_path)
    assert first["written"] == [{"name": "input1", "position": 1, "type": "4xf32", "file": "cache.npz"}]
    lens("run", path, *flags, "--input=@cache.npz", "--written=input1=@next.npy", cwd=tmp_path)
    np.testing.assert_array_equal(np.load(tmp_path / "next.npy"), [3, 5, 7, 9])


def test_an_unused_argument_gets_synthetic_data_and_takes_any(module):
    assert our_run(compiled(PROGRAM), function="subtract").synthetic == ["inputs"]
    with pytest.raises(dispatchlens.Error, match="index=5xi64"):
        module.call("subtract", X)
    np.testing.assert_array_equal(module.call("subtract", X, Y, np.zeros(1, np.int8))[1], X + Y)
