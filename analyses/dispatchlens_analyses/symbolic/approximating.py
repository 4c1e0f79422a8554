"""Shortens a long formula of dynamic sizes to its leading terms.

Rounding is dropped, and a minimum or a maximum becomes the argument that it is at typical sizes.
"""

import functools
import itertools
from collections import Counter

from dispatchlens_analyses.symbolic.nodes import Constant, Node, Operation, Sum, Symbol, plain
from dispatchlens_analyses.symbolic.printing import expression_text, power_text
from dispatchlens_analyses.symbolic.sizes import TYPICAL_SIZE, symbols_in

APPROXIMATELY = "≈"

_Polynomial = dict[tuple[str, ...], float]
"""The coefficient of each product of sizes, which are given by their sorted names."""

_LONGEST_EXACT = 32
_MOST_TERMS = 3
_LEAST_SHARE = 0.02  # Of the value at typical sizes. A term of the highest degree stays whatever its share.
_PREFIXES = ("", "k", "M", "G", "T", "P")


class _NoPolynomialError(Exception):
    """A formula divides by a size, or holds something that is no arithmetic."""


@functools.lru_cache(maxsize=4096)
def brief_text(value: Node) -> str:
    """Returns a formula as it is if that is short, and otherwise a text such as `≈69.1k·n² + 212M·n`."""
    exact = expression_text(value)
    if len(exact) <= _LONGEST_EXACT:
        return exact
    try:
        terms = _leading_terms(_approximated(value))
    except _NoPolynomialError:
        return f"f({', '.join(symbols_in([value]))})"
    return APPROXIMATELY + (" + ".join(itertools.starmap(_term_text, terms)).replace("+ -", "- ") or "0")


@functools.lru_cache(maxsize=4096)
def _approximated(value: Node) -> _Polynomial:
    match value:
        case Constant():
            return {(): value.value}
        case Symbol():
            return {(value.name,): 1}
        case Sum():
            return _sum(value)
        case Operation(op="mod"):
            return {}
        case Operation(op="floordiv") if isinstance(divisor := plain(value.args[1]), int):
            return {sizes: coefficient / divisor for sizes, coefficient in _approximated(value.args[0]).items()}
        case Operation(op="minsi"):
            return min(map(_approximated, value.args), key=_typical_value)
        case Operation(op="maxsi"):
            return max(map(_approximated, value.args), key=_typical_value)
    raise _NoPolynomialError


def _sum(value: Sum) -> _Polynomial:
    result: _Polynomial = {}
    for factors, coefficient in value.terms.items():
        term: _Polynomial = {(): coefficient}
        for factor in factors:
            term = _product(term, _approximated(factor))
        for sizes, part in term.items():
            result[sizes] = result.get(sizes, 0) + part
    return result


def _product(left: _Polynomial, right: _Polynomial) -> _Polynomial:
    result: _Polynomial = {}
    for left_sizes, right_sizes in itertools.product(left, right):
        sizes = tuple(sorted(left_sizes + right_sizes))
        result[sizes] = result.get(sizes, 0) + left[left_sizes] * right[right_sizes]
    return result


def _typical_value(polynomial: _Polynomial) -> float:
    return sum(coefficient * float(TYPICAL_SIZE) ** len(sizes) for sizes, coefficient in polynomial.items())


def _leading_terms(polynomial: _Polynomial) -> list[tuple[tuple[str, ...], float]]:
    """Returns the terms that matter at typical sizes or at large ones, with the highest degree first."""
    weights = {sizes: abs(_typical_value({sizes: part})) for sizes, part in polynomial.items() if part}
    if not weights:
        return []
    heaviest_first = sorted(weights, key=weights.__getitem__, reverse=True)
    weighty = [sizes for sizes in heaviest_first if weights[sizes] >= _LEAST_SHARE * sum(weights.values())]
    degree = max(map(len, weights))
    leading = [sizes for sizes in heaviest_first if len(sizes) == degree][: _MOST_TERMS - 1]
    kept = list(dict.fromkeys([*leading, *weighty]))[:_MOST_TERMS]
    return [(sizes, polynomial[sizes]) for sizes in sorted(kept, key=len, reverse=True)]


def _term_text(sizes: tuple[str, ...], coefficient: float) -> str:
    powers = list(itertools.starmap(power_text, Counter(sizes).items()))
    rounded = float(f"{coefficient:.3g}")
    if rounded == 1 and powers:
        return "·".join(powers)
    thousands = min((len(str(int(abs(rounded)))) - 1) // 3, len(_PREFIXES) - 1)
    return "·".join([f"{rounded / 1000**thousands:.3g}{_PREFIXES[thousands]}", *powers])
