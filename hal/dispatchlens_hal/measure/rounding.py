"""Rewrites a kernel so that it rounds differently, as in Monte Carlo arithmetic.

Runs of such kernels show how far rounding can move each element of a result. That takes in cancellation, the order
of a sum, and steps such as a conversion to an integer. Integer arithmetic and exact float operations are left as they
are, so a result that only they make does not move at all.
"""

import random
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

from dispatchlens_analyses.kernels.folds import reorderable_updates
from dispatchlens_analyses.kernels.ir import (
    Kernel,
    Nest,
    Repeat,
    Statement,
    all_expressions,
    all_statements,
    map_statements,
)
from dispatchlens_analyses.symbolic.building import build, compare, rewrite, select
from dispatchlens_analyses.symbolic.nodes import INDEX, Node, constant, nodes_in, variable, walk
from dispatchlens_analyses.symbolic.value_nodes import Fold
from dispatchlens_grammar.values.scalars import float_limits, numpy_type
from dispatchlens_grammar.values.types import bit_width, is_float
from dispatchlens_hal.compiler.folds import map_folds

_CORRECTLY_ROUNDED = ("addf", "subf", "mulf", "divf", "fma", "sqrt")
_APPROXIMATED = (
    *("rsqrt", "cbrt", "hypot", "powf", "erf", "erfc", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan", "atan2", "asinh", "acosh", "atanh"),
)
# The largest nudge, in units of a type's epsilon. It is well above what a right kernel errs by, so that a few runs
# suffice, and takes in polynomial approximations. Narrow types compute those in f32.
_NUDGE = 16
_NARROW_NUDGE = 2
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D


class Noise(NamedTuple):
    """Chooses one of the ways in which a kernel may round."""

    seed: int
    sign: int
    """The two signs of a seed nudge each value in opposite directions. With 0, only the sums become more precise."""
    has_narrow_sums: bool
    """Whether a sum of a type narrower than f32 may round to that type at each step."""


def can_round(kernel: Kernel) -> bool:
    """Returns whether any op of a kernel may have to round a float."""
    expressions = walk(all_expressions(kernel.statements))
    return any(expression.op in (*_CORRECTLY_ROUNDED, *_APPROXIMATED) for expression in expressions)


def narrow_accumulator(kernel: Kernel) -> str | None:
    """Returns the type in which a kernel adds up or multiplies up floats, if that is narrower than f32."""
    for loop in nodes_in(all_expressions(kernel.statements), Fold):
        for following in loop.following:
            if following.op in ("addf", "mulf", "fma") and bit_width(following.type) < 32:
                return following.type
    return None


def with_noise(kernel: Kernel, noise: Noise) -> Kernel:
    """Returns a kernel that accumulates in f64, and nudges each inexact result by a pseudo-random amount."""
    # A while loop may wait for a value to settle, which noise could prevent for ever.
    repeats = (statement for statement in all_statements(kernel.statements) if isinstance(statement, Repeat))
    untouched = {id(statement) for repeat in repeats for statement in all_statements(repeat.body)}
    rewriter = _Rewriter(noise)

    def noisy(statement: Statement) -> Statement:
        return (
            rewriter.noisy(statement) if isinstance(statement, Nest) and id(statement) not in untouched else statement
        )

    return replace(kernel, statements=map_statements(kernel.statements, noisy))


class _Rewriter:
    def __init__(self, noise: Noise) -> None:
        self._noise = noise
        self._random = random.Random(noise.seed)
        self._step_types: dict[Node, str] = {}  # For each widened accumulator, the type whose rounding a step gets.

    def noisy(self, nest: Nest) -> Nest:
        nest = map_folds(nest, self._widened)
        return nest.with_roots(rewrite(nest.roots, self._nudged)) if self._noise.sign else nest

    def _widened(self, loop: Fold) -> list[Node] | None:
        """Returns the results of a fold of floats with accumulators of f64, or None if its order is fixed."""
        updates = reorderable_updates(loop)
        if not updates or not all(is_float(accumulator.type) for accumulator in loop.accumulators):
            return None
        accumulators = [variable(kind="f64") for _ in updates]
        for wide, stated in zip(accumulators, loop.accumulators):
            is_kept = self._noise.has_narrow_sums or bit_width(stated.type) >= 32
            self._step_types[wide] = stated.type if is_kept else "f32"
        initial = [_as_type("f64", value) for value in loop.initial]
        following = [build(op, "f64", wide, _as_type("f64", term)) for wide, (op, term) in zip(accumulators, updates)]
        results = Fold(loop.counters, loop.extents, accumulators, initial, following).results()
        return [_as_type(stated.type, result) for stated, result in zip(loop.accumulators, results)]

    def _nudged(self, _original: Node, value: Node) -> Node:
        if value.op not in (*_CORRECTLY_ROUNDED, *_APPROXIMATED):
            return value
        kind = next((self._step_types[arg] for arg in value.args if arg in self._step_types), value.type)
        size = (_NUDGE if bit_width(kind) >= 32 else _NARROW_NUDGE) * float(float_limits(numpy_type(kind)).eps)

        def moved(wide: Node) -> Node:
            change = build("mulf", "f64", self._hash(value), constant(self._noise.sign * size / 2**63, "f64"))
            return build("mulf", "f64", wide, build("addf", "f64", constant(1, "f64"), change))

        first, *others = (_as_type("f64", arg) for arg in value.args)
        if value.op in _APPROXIMATED:
            # An approximation first reduces its argument, which rounds too.
            return _as_type(value.type, moved(build(value.op, "f64", moved(first), *others)))
        precise = build(value.op, "f64", first, *others)
        nudged = _as_type(value.type, moved(precise))
        if value.type == "f64":
            return nudged
        return select(compare("oeq", _as_type("f64", value), precise), value, nudged)

    def _hash(self, value: Node) -> Node:
        """Returns a float between -2**63 and 2**63, which differs from op to op and from turn to turn of each loop."""
        multiplier = constant(_HASH_MULTIPLIER, "i64")
        bits: Node = constant(self._random.getrandbits(64) - 2**63, "i64")
        for counter in sorted((free for free in value.free if free.type == INDEX), key=attrgetter("serial")):
            bits = build("muli", "i64", build("addi", "i64", bits, build("index_cast", "i64", counter)), multiplier)
            bits = build("xori", "i64", bits, build("shrui", "i64", bits, constant(32, "i64")))
        return build("sitofp", "f64", build("muli", "i64", bits, multiplier))


def _as_type(kind: str, value: Node) -> Node:
    return value if value.type == kind else build("extf" if kind == "f64" else "truncf", kind, value)
