"""Our own math functions keep the bounds that docs/running.md states, and need no library inside IREE."""

import functools
import math
import re

import numpy as np
import pytest

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_hal.optimizing import embedding
from tests.hal.test_optimized_modules import KEEP_F64, on_iree, optimized, without_timing  # noqa: F401
from tests.programs import contraction
from tests.support import IREE, assert_close, compiled, kernel_program, our_results, small_integers, type_of

ERF, ERFC = (lambda x, each=each: np.vectorize(each, [float])(x.astype(float)) for each in (math.erf, math.erfc))
UNARY = {
    "sin": np.sin, "cos": np.cos, "tan": np.tan, "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan,
    "sinh": np.sinh, "cosh": np.cosh, "asinh": np.arcsinh, "acosh": np.arccosh, "atanh": np.arctanh, "cbrt": np.cbrt,
    "exp2": np.exp2, "expm1": np.expm1, "log2": np.log2, "log10": np.log10, "log1p": np.log1p, "erfc": ERFC,
}  # fmt: skip
ONLY_F64 = {"exp": np.exp, "log": np.log, "tanh": np.tanh, "erf": ERF}  # f32 has faster ones, with tests of their own.
BINARY = {"math.atan2": np.arctan2, "math.powf": np.power, "arith.remf": np.fmod}
ULPS = {np.float32: 1, np.float64: 6}
SPECIALS = [0, 1, 2, 3, 0.5, 10, 2.0**20, 2.0**53, np.inf, np.nan]
# Of all numbers of their types, these lie closest to a multiple of π/2.
HARDEST_ANGLES = {np.float32: 16367173 * 2.0**72, np.float64: 6381956970095103 * 2.0**797}


def samples(dtype, seed):
    """Numbers of every size and both signs, and more of them where the functions change their method."""
    generator, limits = np.random.default_rng(seed), np.finfo(dtype)
    sizes = [
        np.exp2(generator.uniform(limits.minexp + 30, limits.maxexp, 3000)),
        *(generator.uniform(0, top, 1500) for top in (1, 3, 30, 720, 3e6)),
        1 + np.exp2(generator.uniform(-50, 0, 500)) * generator.choice([-1, 1], 500),
        np.arange(1, 500) * (np.pi / 2),
        [HARDEST_ANGLES[dtype], limits.max],
    ]
    sizes = generator.permutation(np.concatenate(sizes))
    signed = [*SPECIALS, *(-float(each) for each in SPECIALS)]
    specials = np.meshgrid(signed, signed)[seed].ravel()
    return np.concatenate([specials, sizes * generator.choice([-1, 1], sizes.size)]).astype(dtype)


def program_of_ops(names, inputs):
    kind = type_of(inputs[0])
    operands = ", ".join(f"%in{number}" for number in range(len(inputs)))
    body = "\n".join(f"%out{number} = {name} {operands} : {kind}" for number, name in enumerate(names))
    return kernel_program([kind] * len(inputs), [kind] * len(names), body)


def assert_within_ulps(got, function, inputs, ulps):
    with np.errstate(all="ignore"):
        exact = function(*(each.astype(np.longdouble) for each in inputs))
        wanted = exact.astype(got.dtype)
        is_normal = np.isfinite(wanted) & (np.abs(wanted) > 4 * np.finfo(got.dtype).tiny)
        errors = np.abs(got - exact)[is_normal] / np.spacing(np.abs(wanted[is_normal]) / 2) / 2
    worst = errors.argmax()
    assert errors[worst] <= ulps, [each[is_normal][worst] for each in (*inputs, got, wanted)]
    is_special = ~np.isfinite(wanted) | (exact == 0)
    np.testing.assert_array_equal(got[is_special], wanted[is_special])
    assert (np.signbit(got) == np.signbit(wanted))[exact == 0].all()


@functools.cache
def results(dtype, arity):
    functions = {f"math.{name}": each for name, each in {**UNARY, **(ONLY_F64 if dtype is np.float64 else {})}.items()}
    functions = BINARY if arity == 2 else functions
    inputs = [samples(dtype, seed) for seed in range(arity)]
    outputs = our_results(program_of_ops(functions, inputs), inputs, threads=1)
    return {name: (got, functions[name], inputs) for name, got in zip(functions, outputs)}


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, dtype) for dtype in ULPS for name in (*(f"math.{each}" for each in UNARY), *BINARY)]
    + [(f"math.{name}", np.float64) for name in ONLY_F64],
)
def test_a_function_keeps_its_bound_and_its_special_values(name, dtype):
    ulps = 0 if name == "arith.remf" else 10 if name == "math.erfc" and dtype is np.float64 else ULPS[dtype]
    assert_within_ulps(*results(dtype, 2 if name in BINARY else 1)[name], ulps)


@pytest.mark.parametrize("dtype", ULPS)
def test_a_power_that_is_an_integer_is_exact(dtype):
    pairs = [
        (base, n) for base in range(-40, 41) for n in range(54) if abs(base**n) <= 2 ** (np.finfo(dtype).nmant + 1)
    ]
    inputs = [np.array(column, dtype) for column in zip(*pairs)]
    (got,) = our_results(program_of_ops(["math.powf"], inputs), inputs)
    assert got.tolist() == [base**n for base, n in pairs]


ROUNDINGS = {
    "floor": np.floor, "ceil": np.ceil, "trunc": np.trunc, "roundeven": np.rint,
    "round": lambda x: np.trunc(x) + np.trunc(2 * (x - np.trunc(x))),
}  # fmt: skip


def test_a_module_for_the_oldest_x86_needs_no_library(on_iree):  # noqa: F811
    """Each function has a row of the result, and the last is the rounding error of a square, which takes an fma."""
    x = np.concatenate([np.arange(-8, 8) / 2, [0.49999997, 1e-3, 8388607.5, -3e18], np.linspace(0, 99, 12)]).astype(
        "f4"
    )
    functions = {**ROUNDINGS, "sin": np.sin, "cos": np.cos}
    kind, rows = type_of(x), [f"%{name}" for name in (*functions, "error")]
    whole = f"tensor<{len(rows) * x.size}xf32>"
    source = f"""func.func @main(%x: {kind}) -> {whole} {{
      {" ".join(f"%{name} = math.{name} %x : {kind}" for name in functions)}
      %square = arith.mulf %x, %x : {kind}
      %kept = util.optimization_barrier %square : {kind}
      %less = arith.negf %kept : {kind}
      %error = math.fma %x, %x, %less : {kind}
      %all = tensor.concat dim(0) {", ".join(rows)} : ({", ".join([kind] * len(rows))}) -> {whole}
      return %all : {whole}
    }}"""
    text = IREE.run(
        "iree-compile", "--iree-hal-target-backends=llvm-cpu", "--compile-to=stream", "-", stdin=source.encode()
    )
    result = optimized(text, [x])
    assert {site.chosen for site in result.optimization.dispatches} == {"ours"}
    wide = x.astype(float)
    wanted = np.concatenate([*(each(wide) for each in functions.values()), wide * wide - x * x])
    assert_close(on_iree(result, [x]), wanted.astype("f4"), 2e-7)


@pytest.mark.parametrize("ours", ["encode", "matmul"])
def test_our_kernels_and_irees_share_tiled_layouts(ours, on_iree, monkeypatch):  # noqa: F811
    """No size is a multiple of its tile, and IREE's matmul sums over the padding, which lies in dirty memory."""

    def embeddable(export, *rest, real=embedding.embeddable):
        if ours not in export.name:
            raise ProgramError("the test leaves it to IREE")
        return real(export, *rest)

    monkeypatch.setattr(embedding, "embeddable", embeddable)
    monkeypatch.setattr("dispatchlens_hal.optimizing.graph_search.GraphSearch.compile_first", lambda _: None)
    source = contraction("matmul", (19, 37), (37, 45), (19, 45), element="i8", wide="i32")
    inputs = [small_integers((19, 37), np.int8), small_integers((37, 45), np.int8)]
    text = compiled(source, "stream", "--iree-opt-data-tiling")
    name, kind, size = re.search(r"as (%\w+): (!stream.resource<transient>\{(%\w+)\})", text).groups()
    text = text.replace("%c0 = arith", "%dirt = arith.constant 85 : i8\n%c0 = arith")
    fill = f"stream.cmd.fill %dirt, {name}[%c0 for {size}] : i8 -> {kind}\n"
    result = optimized(text.replace("stream.cmd.concurrent", f"{fill}stream.cmd.concurrent"), inputs)
    assert {site.chosen for site in result.optimization.dispatches} == {"ours", "iree"}
    assert_close(on_iree(result, inputs), inputs[0].astype(np.int32) @ inputs[1])
