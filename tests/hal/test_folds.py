"""Folds against numpy, for each instruction set that this machine can run. `KERNELS=2000` makes this the long run."""

import itertools
import os
import random

import numpy as np
import pytest

from dispatchlens_hal.compiler.target import X86_LEVELS, host_target
from tests.generated_folds import FOLDS, SIGNS, Fold, case_of, random_fold
from tests.support import check_kernel, our_results

COUNT = int(os.environ.get("KERNELS", "120")) // 3
LEVELS = ["", *(level for level, features in X86_LEVELS.items() if all(map(host_target().has, features)))]
# x86 has one instruction for each of these, which LLVM selects when it recognizes the whole fold.
IDIOMS = [
    *(Fold("addi", "distance", "uu", 8, 32, length, "rows") for length in (8, 16, 32, 64)),
    *(Fold("addi", "product", "us", 8, 32, length, "rows") for length in (8, 16, 32, 64)),
    Fold("addi", "value", "uu", 8, 32, 32, "rows"),
    Fold("addi", "product", "ss", 16, 32, 16, "rows"),
    *(Fold(op, "value", "ss", 8, 8, 33, "rows") for op in FOLDS),
]


def check_on_every_level(fold, monkeypatch):
    text, inputs, expected = case_of(fold)
    for level in LEVELS:
        monkeypatch.setenv("DISPATCHLENS_CPU", level)
        np.testing.assert_array_equal(our_results(text, inputs, threads=1)[0], expected, f"on {level or 'the host'}")


@pytest.mark.parametrize("fold", [*IDIOMS, *(random_fold(random.Random(seed)) for seed in range(COUNT))], ids=str)
def test_integer_folds_equal_numpy(fold, monkeypatch):
    check_on_every_level(fold, monkeypatch)


@pytest.mark.parametrize(("signs", "widths"), [*itertools.product(SIGNS, [(8, 32)]), ("us", (8, 16)), ("ss", (16, 32))])
def test_matmuls_of_narrow_integers_never_saturate(signs, widths, monkeypatch):
    check_on_every_level(Fold("addi", "product", signs, *widths, 64, "matmul_transpose_b"), monkeypatch)


@pytest.mark.parametrize("op", ["maxnumf", "minnumf"])
@pytest.mark.parametrize("start", [np.nan, 2.0])
def test_a_fold_that_skips_nan_gives_nan_only_if_it_met_no_number(op, start):
    rows = np.full((4, 37), np.nan, np.float32)
    rows[1, 30], rows[2, 36], rows[3, 0] = 5, -np.inf, np.inf
    body = f"""%start = arith.constant dense<0x{np.float32(start).view(np.uint32):08X}> : $o0
      %out0 = linalg.reduce {{arith.{op}}} ins(%in0 : $i0) outs(%start : $o0) dimensions = [1]"""
    check_kernel(body, [rows], (np.fmax if op == "maxnumf" else np.fmin).reduce(rows, 1, initial=start))
