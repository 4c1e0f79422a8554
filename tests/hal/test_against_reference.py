"""Compiled kernels against the interpreter in `tests/reference/`. `KERNELS=2000` makes these the long runs."""

import os
import random

import numpy as np
import pytest

from dispatchlens_analyses.kernels.lowering import lower_kernel
from dispatchlens_analyses.kernels.signatures import ARITH, DIVISIONS, INTEGERS
from dispatchlens_analyses.model.executables import exports_of
from dispatchlens_analyses.symbolic.arithmetic import FLOAT_PREDICATES, INTEGER_PREDICATES
from tests.generated_kernels import generate
from tests.reference.interpreter import results_of
from tests.sample_kernels import SAMPLE_KERNELS
from tests.support import assert_close, kernel_program, our_results, program, small_integers, tensor

COUNT = int(os.environ.get("KERNELS", "120")) // 4
MOST_ELEMENTS = 5000  # In one input of a generated kernel. The interpreter takes seconds for larger ones.
CHAIN_LENGTH = 8

INTEGER_OPS = [name for name, signature in ARITH.items() if signature.operands is INTEGERS]
# These give the same bits whether or not the compiler fuses a product into a sum.
FLOAT_OPS = ("addf", "subf", "divf", "remf", "maximumf", "minimumf")


def interpreted(text, inputs):
    (export,) = exports_of(program(text).executables[0])
    return results_of(lower_kernel(export.function), inputs)


def check_against_reference(text, inputs, tolerance=0.0):
    expected = interpreted(text, inputs)
    for settings in ({"is_scalar": True}, {"threads": 2}):
        for result, reference in zip(our_results(text, inputs, **settings), expected, strict=True):
            assert_close(result, reference, tolerance, tolerance)


@pytest.mark.parametrize("seed", range(COUNT))
def test_the_reference_equals_numpy(seed):
    seeded = random.Random(seed)
    kernel = generate(seeded)
    while not _is_small(kernel):
        kernel = generate(seeded)
    assert_close(interpreted(kernel.text, kernel.inputs)[0], kernel.expected)


def _is_small(kernel):
    return all(array.size <= MOST_ELEMENTS for array in (*kernel.inputs, kernel.expected))


@pytest.mark.parametrize("name", SAMPLE_KERNELS)
def test_every_family_of_ops(name):
    kernel = SAMPLE_KERNELS[name]
    check_against_reference(kernel.text(), kernel.arrays(), tolerance=1e-5)


def check_chain(seeded, inputs, element, step):
    """Checks a kernel in which each `step` combines the last value with an earlier one. All values are outputs."""
    kind = tensor(inputs[0].shape, element)
    names = ["%in0", "%in1"]
    lines = []
    for number in range(CHAIN_LENGTH):
        lines.append(step(number, names[-1], seeded.choice(names[:-1]), kind))
        names.append(f"%out{number}")
    check_against_reference(kernel_program([kind] * 2, [kind] * CHAIN_LENGTH, "\n".join(lines)), inputs)


def selection(number, comparison, left, right, kind):
    conditions = kind.rpartition("x")[0] + "xi1>"
    return f"""%holds{number} = arith.{comparison}, {left}, {right} : {kind}
      %out{number} = arith.select %holds{number}, {left}, {right} : {conditions}, {kind}"""


@pytest.mark.parametrize("seed", range(COUNT // 2))
def test_chains_of_integer_ops(seed):
    seeded = random.Random(seed)
    width = seeded.choice((8, 16, 32, 64))

    def step(number, left, right, kind):
        if seeded.random() < 0.2:
            return selection(number, f"cmpi {seeded.choice(INTEGER_PREDICATES)}", left, right, kind)
        op = seeded.choice(INTEGER_OPS)
        if op not in DIVISIONS and not op.startswith("sh"):
            return f"%out{number} = arith.{op} {left}, {right} : {kind}"
        # A constant keeps the result defined.
        amount = seeded.choice((-7, -2, 1, 3, 8, 100)) if op in DIVISIONS else seeded.randrange(width)
        return f"""%amount{number} = arith.constant dense<{amount}> : {kind}
          %out{number} = arith.{op} {left}, %amount{number} : {kind}"""

    length = seeded.randint(1, 70)
    inputs = [np.frombuffer(seeded.randbytes(length * width // 8), f"i{width // 8}") for _ in range(2)]
    check_chain(seeded, inputs, f"i{width}", step)


@pytest.mark.parametrize("seed", range(COUNT // 2))
def test_chains_of_float_ops(seed):
    seeded = random.Random(seed)
    width = seeded.choice((16, 32, 64))

    def step(number, left, right, kind):
        if seeded.random() < 0.3:
            return selection(number, f"cmpf {seeded.choice(FLOAT_PREDICATES)}", left, right, kind)
        return f"%out{number} = arith.{seeded.choice(FLOAT_OPS)} {left}, {right} : {kind}"

    shape = (seeded.randint(1, 5), seeded.randint(1, 40))
    inputs = [small_integers(shape, f"f{width // 8}", 2 * seed + position) for position in range(2)]
    check_chain(seeded, inputs, f"f{width}", step)
