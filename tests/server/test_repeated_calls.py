"""A call that is replayed gives what evaluating its host code would give."""

import numpy as np
import pytest

import dispatchlens
from tests.programs import N_TIMES, RUNNING_SUM, SLICES, UNTIL_SMALL
from tests.support import compiled, small_integers


@pytest.fixture
def load(tmp_path):
    def load_compiled(source):
        (path := tmp_path / "model.mlir").write_text(compiled(source))
        return dispatchlens.load(path)

    return load_compiled


def test_each_call_has_its_own_inputs_and_results(load):
    inputs = [small_integers((length,), seed=seed) for seed, length in enumerate((9, 9, 4, 9, 4))]
    with load(N_TIMES) as module:
        results = [module.call("main", x)[0] for x in inputs]
    for x, result in zip(inputs, results):
        np.testing.assert_array_equal(result, x * (len(x) + 1))


def test_large_arrays_stay_the_callers(load):
    source = SLICES.replace("x4xf32", "x40000xf32").replace(", 4]", ", 40000]")
    rows = small_integers((2, 40000))
    inputs = [small_integers((6, 40000), seed=seed) for seed in range(3)]
    with load(source) as module:
        results = [module.call("main", x, rows)[0] for x in inputs]
    for x, result in zip(inputs, results):
        np.testing.assert_array_equal(result, np.concatenate([-x[:3], rows, -x[5:]]))


def test_a_call_that_reads_its_data_takes_its_own_course_each_time(load):
    with load(UNTIL_SMALL) as module:
        assert [module.call("main", np.full(12, start, np.float32))[0][0] for start in (3, 3, 48, 0.5)] == [
            0.75,
            0.75,
            0.75,
            0.5,
        ]


def test_globals_go_on_changing(load):
    with load(RUNNING_SUM) as module:
        assert [module.call("main", np.full(6, step, np.float32))[0][0] for step in (1, 1, 2, 3)] == [2, 3, 5, 8]
