"""Which tensors of two recordings are paired. The recordings are written here, with no program and no device."""

import numpy as np
import pytest

from dispatchlens_hal.drift.pairing import Pairing
from dispatchlens_hal.drift.recordings import add_tensor, new_recording
from dispatchlens_hal.protocol.drifts import Execution, RecordedTensor, Slot

RANDOM = np.random.default_rng(0)
X, A, B, RESULT = RANDOM.normal(size=(4, 24, 40)).astype(np.float32)


@pytest.fixture
def pairs(tmp_path):
    """Gives a function that pairs two chains from `X` to `RESULT`. A step is the name of an op and its values."""

    def recorded(steps, result):
        recording = new_recording(tmp_path)
        for number, (op, values) in enumerate([("argument", X), *steps, ("last", result)]):
            tensor = RecordedTensor(
                line=number + 1,
                offset=number,
                shape=values.shape,
                element="f32" if values.dtype == np.float32 else "i8",
                operands=[number - 1] if number else [],
                slot=Slot(Execution(number, 0), 0) if number else None,
                work=dict.fromkeys(op.split("+"), 1),
            )
            add_tensor(recording, tensor, values)
        recording.arguments.append(0)
        recording.results.append(len(steps) + 1)
        return recording

    def pair(ours, theirs, result=RESULT):
        found = Pairing(recorded(ours, result), recorded(theirs, RESULT)).pairs.values()
        return {pair.ours: pair for pair in found if pair.evidence != "position"}

    return pair


def test_the_same_ops_pair_however_far_apart_their_values_are(pairs):
    pair = pairs([("exp", A * 3)], [("exp", A)])[1]
    assert (pair.theirs, pair.evidence, pair.error) == (1, "computation", pytest.approx(2))


def test_a_fused_site_pairs_with_the_last_of_the_sites_that_it_stands_for(pairs):
    pair = pairs([("matmul+add", B)], [("matmul", A), ("add", B)])[1]
    assert (pair.theirs, pair.evidence) == (2, "computation")


@pytest.mark.parametrize(
    "stored",
    [A.T, np.pad(A, 2), A.reshape(3, 8, 5, 8).transpose(0, 2, 1, 3)],
    ids=["transposed", "padded", "tiled"],
)
def test_other_ops_pair_by_their_values_in_any_layout(pairs, stored):
    pair = pairs([("mmt4d", stored)], [("matmul", A)])[1]
    assert (pair.theirs, pair.evidence, pair.error) == (1, "values", 0)


def test_integers_pair_with_the_floats_that_they_quantise(pairs):
    quantised = np.rint(A * 25).astype(np.int8)
    assert pairs([("matmul+quantize", quantised)], [("matmul", A)], RESULT * 1.01)[1].error < 0.02


def test_unrelated_tensors_stay_unpaired_even_under_the_same_mask(pairs):
    assert not pairs([("exp", A)], [("log", B)])
    ours, theirs = (np.where(np.tri(24, 40), values, np.float32(-1e4)) for values in (A, B))
    assert not pairs([("exp", ours)], [("log", theirs)])


def test_a_near_match_whose_error_does_not_propagate_is_dropped(pairs):
    assert not pairs([("matmul", A)], [("matmul+add", A + B / 10)])
    assert pairs([("matmul", A)], [("matmul+add", A + B / 10)], RESULT * 1.1)
