"""Writes expressions of dynamic sizes as people read them."""

import functools
import itertools
from typing import NamedTuple

from dispatchlens_analyses.symbolic.nodes import Constant, Factors, Node, Sum, Symbol, terms_of

_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
_FUNCTIONS = {"minsi": "min({}, {})", "maxsi": "max({}, {})"}
_DIVISIONS = {"floordiv": "⌊{} / {}⌋", "mod": "({} mod {})"}


class _Term(NamedTuple):
    """A term of a polynomial. Terms sort as they are written: the highest degree first, and then by name."""

    negated_degree: int
    powers: list[str]
    coefficient: int

    def unsigned_text(self) -> str:
        magnitude = abs(self.coefficient)
        if magnitude == 1 and self.powers:
            return "·".join(self.powers)
        return "·".join([str(magnitude), *self.powers])


def expression_text(value: int | float | Node) -> str:
    """Returns a text such as `4·n² + 64`. What is unknown, or is not arithmetic on sizes, is `?`."""
    if not isinstance(value, Node):
        return str(value)
    if isinstance(value, Symbol):
        return value.name
    if isinstance(value, Constant):
        return str(value.value)
    if isinstance(value, Sum):
        return _polynomial_text(value)
    if value.op in _FUNCTIONS:
        return _FUNCTIONS[value.op].format(*map(expression_text, value.args))
    if value.op in _DIVISIONS:
        return _DIVISIONS[value.op].format(*map(_operand_text, value.args))
    return "?"


def _operand_text(value: Node) -> str:
    text = expression_text(value)
    return f"({text})" if " " in text else text


@functools.lru_cache(maxsize=4096)
def _polynomial_text(polynomial: Node) -> str:
    first, *others = sorted(
        _Term(-len(factors), _powers(factors), coefficient) for factors, coefficient in terms_of(polynomial).items()
    )
    text = "-" if first.coefficient < 0 else ""
    text += first.unsigned_text()
    for term in others:
        sign = "-" if term.coefficient < 0 else "+"
        text += f" {sign} {term.unsigned_text()}"
    return text


def _powers(factors: Factors) -> list[str]:
    """Returns `m` and `n²` for the factors n, m and n."""
    exponents = {expression_text(factor): factors.count(factor) for factor in factors}
    return sorted(itertools.starmap(power_text, exponents.items()))


def power_text(base: str, exponent: int) -> str:
    return base + str(exponent).translate(_SUPERSCRIPTS) if exponent > 1 else base
