import math

import ml_dtypes
import numpy as np
import pytest

from dispatchlens_analyses.symbolic.arithmetic import calculate
from dispatchlens_hal.protocol.jobs import Input
from tests.support import check_kernel, kernel_program, our_results, small_integers, type_of

EDGES = np.array([0, 1, -1, 2, -2, 7, -7, 31, 100, -128, 2**31 - 1, -(2**31)], np.int32)
LEFT, RIGHT = (each.reshape(-1) for each in np.meshgrid(EDGES, EDGES))
SPECIALS = np.array([0.0, -0.0, 1.0, -1.0, 0.5, 1.5, 2.5, -2.5, 3e38, -3e38, np.inf, -np.inf, np.nan], np.float32)
FIRST, SECOND = (each.reshape(-1) for each in np.meshgrid(SPECIALS, SPECIALS))


def unsigned(function):
    return lambda a, b: function(a % 2**32, b % 2**32)


def toward_zero(a, b):
    return math.trunc(a / b)


INTEGER_OPS = {
    "addi": lambda a, b: a + b, "subi": lambda a, b: a - b, "muli": lambda a, b: a * b,
    "divsi": toward_zero, "remsi": lambda a, b: a - b * toward_zero(a, b), "floordivsi": lambda a, b: a // b,
    "ceildivsi": lambda a, b: math.ceil(a / b), "divui": unsigned(lambda a, b: a // b), "remui": unsigned(lambda a, b: a % b),
    "ceildivui": unsigned(lambda a, b: math.ceil(a / b)), "minsi": min, "maxsi": max, "minui": unsigned(min), "maxui": unsigned(max),
    "andi": lambda a, b: a & b, "ori": lambda a, b: a | b, "xori": lambda a, b: a ^ b,
    "shli": lambda a, b: a << b, "shrsi": lambda a, b: a >> b, "shrui": unsigned(lambda a, b: a >> b),
}  # fmt: skip


@pytest.mark.parametrize("name", INTEGER_OPS)
def test_integer_ops_on_the_device_and_on_the_host(name):
    defined = (
        (RIGHT >= 0) & (RIGHT < 32)
        if name.startswith("sh")
        else (RIGHT != 0) & ((RIGHT != -1) | (LEFT != -(2**31))) | (name[:3] not in "divremflocei")
    )
    left, right = LEFT[defined], RIGHT[defined]
    wanted = np.array([INTEGER_OPS[name](a, b) % 2**32 for a, b in zip(left.tolist(), right.tolist())], np.uint32).view(
        np.int32
    )
    check_kernel(f"%out0 = arith.{name} %in0, %in1 : $o0", [left, right], wanted)
    assert [calculate(name, "i32", "i32", pair) for pair in zip(left.tolist(), right.tolist())] == wanted.tolist()


def test_undefined_divisions_do_not_end_the_process():
    kind = type_of(LEFT)
    (result,) = our_results(
        kernel_program([kind, kind], [kind], f"%out0 = arith.divsi %in0, %in1 : {kind}"), [LEFT, RIGHT]
    )
    assert result[RIGHT == 1].tolist() == EDGES.tolist()


FLOAT_OPS = {
    "arith.addf": np.add, "arith.mulf": np.multiply, "arith.remf": np.fmod, "arith.maximumf": np.maximum, "arith.minimumf": np.minimum,
    "arith.maxnumf": np.fmax, "arith.minnumf": np.fmin, "math.copysign": np.copysign, "math.atan2": np.arctan2, "math.powf": np.power,
}  # fmt: skip


@pytest.mark.parametrize("name", FLOAT_OPS)
def test_float_ops_on_special_values(name):
    with np.errstate(all="ignore"):
        check_kernel(f"%out0 = {name} %in0, %in1 : $o0", [FIRST, SECOND], FLOAT_OPS[name](FIRST, SECOND), 1e-6, 1e-37)


def test_float_predicates():
    unordered = np.isnan(FIRST) | np.isnan(SECOND)
    wanted = {
        "olt": FIRST < SECOND,
        "uge": ~(FIRST < SECOND),
        "one": (FIRST != SECOND) & ~unordered,
        "uno": unordered,
        "ueq": (FIRST == SECOND) | unordered,
    }
    check_kernel(
        "\n".join(f"%out{n} = arith.cmpf {name}, %in0, %in1 : $i0" for n, name in enumerate(wanted)),
        [FIRST, SECOND],
        list(wanted.values()),
    )


# The bounds that docs/running.md states, in units of the last place.
@pytest.mark.parametrize(
    ("name", "exact", "low", "high", "ulps"),
    [
        ("exp", np.exp, -86.9, 88.7, 2),
        ("tanh", np.tanh, -12, 12, 6),
        ("erf", np.vectorize(math.erf), -5, 5, 7),
        ("log", np.log, 1e-30, 50, 3),
    ],
)
def test_vector_math_keeps_its_error_bound_and_its_special_values(name, exact, low, high, ulps):
    x = np.concatenate([np.linspace(low, high, 200_001), np.geomspace(1e-30, 1, 5000)]).astype(np.float32)
    (got,) = our_results(kernel_program([type_of(x)], [type_of(x)], f"%out0 = math.{name} %in0 : {type_of(x)}"), [x])
    wanted = exact(x.astype(np.float64))
    assert np.max(np.abs(got - wanted) / np.spacing(np.abs(wanted).astype(np.float32))) <= ulps
    special = np.array([0, np.inf, -np.inf, np.nan, 3e38, -3e38, -200], np.float32)[
        [0, 1, 2, 3, 5, 6] if name == "log" else slice(None)
    ]
    with np.errstate(all="ignore"):
        check_kernel(f"%out0 = math.{name} %in0 : $o0", [special], exact(special.astype(np.float64)).astype(np.float32))


def test_the_logistic_function_keeps_its_error_bound_and_its_special_values():
    x = np.concatenate([np.linspace(-87, 25, 200_001), SPECIALS, [-88.6, -200]]).astype(np.float32)
    body = """%one = arith.constant dense<1.0> : $o0
    %negated = arith.negf %in0 : $o0
    %power = math.exp %negated : $o0
    %sum = arith.addf %power, %one : $o0
    %out0 = arith.divf %one, %sum : $o0""".replace("$o0", type_of(x))
    (got,) = our_results(kernel_program([type_of(x)], [type_of(x)], body), [x])
    with np.errstate(over="ignore"):
        wanted = 1 / (1 + np.exp(-x.astype(np.float64)))
    allowed = (4 + np.clip(-x, 0, 88) / 4) * np.spacing(wanted.astype(np.float32)) + 1e-38
    assert np.array_equal(np.abs(got - wanted) <= allowed, ~np.isnan(x)) and np.isnan(got[np.isnan(x)]).all()


UNARY = {
    "floor": np.floor, "ceil": np.ceil, "trunc": np.trunc, "roundeven": np.rint, "round": lambda x: np.copysign(np.floor(np.abs(x) + 0.5), x),
    "absf": np.abs, "sin": np.sin, "cos": np.cos, "expm1": np.expm1, "cbrt": np.cbrt, "asinh": np.arcsinh, "exp2": np.exp2,
}  # fmt: skip


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_library_functions(dtype):
    x = np.linspace(-4.5, 4.5, 37).astype(dtype)
    check_kernel(
        "\n".join(f"%out{n} = math.{name} %in0 : $i0" for n, name in enumerate(UNARY)),
        [x],
        [each(x) for each in UNARY.values()],
        4 * np.finfo(dtype).eps,
    )


def test_bit_counts_and_extended_products():
    x = EDGES.view(np.uint32).tolist()
    counts = [
        [32 - each.bit_length() for each in x],
        [each.bit_count() for each in x],
        [(each & -each).bit_length() - 1 if each else 32 for each in x],
    ]
    square = EDGES.astype(np.int64) ** 2
    body = "%out0 = math.ctlz %in0 : $i0\n%out1 = math.ctpop %in0 : $i0\n%out2 = math.cttz %in0 : $i0\n%out3, %out4 = arith.mulsi_extended %in0, %in0 : $i0"
    check_kernel(
        body,
        [EDGES],
        [*(np.array(each, np.int32) for each in counts), square.astype(np.int32), (square >> 32).astype(np.int32)],
    )


NARROW = {
    "f16": np.float16, "bf16": ml_dtypes.bfloat16, "f8E5M2": ml_dtypes.float8_e5m2, "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E5M2FNUZ": ml_dtypes.float8_e5m2fnuz, "f8E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
}  # fmt: skip


@pytest.mark.parametrize("name", NARROW)
def test_narrow_floats_convert_as_ml_dtypes_does(name):
    dtype = np.dtype(NARROW[name])
    every = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
    with np.errstate(all="ignore"):
        wide = every.astype(np.float32)
        ordered = np.sort(wide[np.isfinite(wide) & (np.abs(wide) > 1e-37)]).astype(np.float64)
        ties = ((ordered[1:] + ordered[:-1]) / 2).astype(np.float32)
        x = np.concatenate([ties, np.nextafter(ties, np.float32(1e9)), SPECIALS])
        x = x[~(np.abs(x) < 1e-37) | (x == 0)]
        check_kernel("%out0 = arith.extf %in0 : $i0 to $o0", [every], wide, atol=1e-37)
        check_kernel("%out0 = arith.truncf %in0 : $i0 to $o0", [x], x.astype(dtype))


def test_f64_rounds_to_f16_once_and_f16_rounds_after_each_op():
    just_above_a_tie = np.array([1 + 2**-11 + 2**-40])
    check_kernel("%out0 = arith.truncf %in0 : $i0 to $o0", [just_above_a_tie], np.array([1 + 2**-10], np.float16))
    x = np.linspace(1, 2, 50).astype(np.float16)
    check_kernel("%square = arith.mulf %in0, %in0 : $i0\n%out0 = arith.subf %square, %in0 : $i0", [x], x * x - x)


@pytest.mark.parametrize("bits", [2, 4])
@pytest.mark.parametrize("length", [4, 64, 203])
def test_runs_of_packed_integers_widen_in_order(bits, length):
    data = np.random.default_rng(0).integers(0, 256, length, np.uint8)
    wanted = (data[:, None] >> np.arange(0, 8, bits) & (1 << bits) - 1).reshape(-1).astype(np.float32)
    narrow = f"tensor<{wanted.size}xi{bits}>"
    body = f"%parts = iree_tensor_ext.bitcast %in0 : $i0 -> {narrow}\n%out0 = arith.uitofp %parts : {narrow} to $o0"
    check_kernel(body, [data.view(np.int8)], wanted)


@pytest.mark.parametrize("count", [5, 32, 75])
def test_i4_is_packed_low_nibble_first(count):
    values = (np.arange(count) * 5 % 16 - 8).astype(np.int8)
    narrow, wide = f"tensor<{count}xi4>", f"tensor<{count}xi8>"
    assert (
        our_results(
            kernel_program([narrow], [wide], f"%out0 = arith.extsi %in0 : {narrow} to {wide}"),
            [Input((count,), "i4", values)],
        )[0].tolist()
        == values.tolist()
    )
    assert (
        our_results(kernel_program([wide], [narrow], f"%out0 = arith.trunci %in0 : {wide} to {narrow}"), [values])[
            0
        ].tolist()
        == values.tolist()
    )
    check_kernel(
        "%nibbles = iree_tensor_ext.bitcast %in0 : $i0 -> tensor<2xi4>\n%out0 = arith.extui %nibbles : tensor<2xi4> to $o0",
        [np.array([0x21], np.int8)],
        np.array([1, 2], np.int8),
    )


@pytest.mark.parametrize(
    ("op", "function"),
    [
        ("mul %a, %b", np.multiply),
        ("div %a, %b", np.divide),
        ("exp %a", lambda a, b: np.exp(a)),
        ("sqrt %a", lambda a, b: np.sqrt(a)),
        ("tanh %a", lambda a, b: np.tanh(a)),
    ],
)
def test_complex_numbers(op, function):
    a, b = (
        np.random.default_rng(seed).normal(size=(9, 2)).astype(np.float32).view(np.complex64)[:, 0] for seed in (1, 2)
    )
    body = f"""%out0 = linalg.map ins(%in0, %in1 : $i0, $i1) outs(%empty0 : $o0) (%a: complex<f32>, %b: complex<f32>, %init: complex<f32>) {{
      %c = complex.{op} : complex<f32>
      linalg.yield %c : complex<f32>
    }}"""
    check_kernel(body, [a, b], function(a, b), 1e-5)


@pytest.mark.parametrize("name", ["f4E2M1FN", "f6E2M3FN", "f6E3M2FN"])
def test_scaled_conversions_saturate_and_round_as_ml_dtypes_does(name):
    x, powers = np.linspace(-70, 70, 1121, dtype=np.float32), 2 ** small_integers((1121,))
    body = f"""%narrow = arith.scaling_truncf %in0, %in1 : $i0, $i1 to tensor<1121x{name}>
      %out0 = arith.scaling_extf %narrow, %in1 : tensor<1121x{name}>, $i1 to $o0"""
    wanted = (x / powers).astype(getattr(ml_dtypes, f"float{name[1]}_{name[2:].lower()}")).astype(np.float32) * powers
    check_kernel(body, [x, powers.astype(ml_dtypes.float8_e8m0fnu)], wanted)
