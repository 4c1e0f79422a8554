"""The scalar ops of the kernel IR, and the operands that each takes. They have MLIR's names, less the dialect."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from dispatchlens_analyses.kernels.checks import expect_count
from dispatchlens_analyses.kernels.elements import is_integer, part_type
from dispatchlens_analyses.symbolic.nodes import Node
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.values.types import bit_width, is_float


class Category(NamedTuple):
    """A set of element types, and what a message calls it."""

    name: str
    includes: Callable[[str], bool]


INTEGERS = Category("integers", is_integer)
FLOATS = Category("floats", is_float)
REALS = Category("integers or floats", lambda element: part_type(element) is None)


class Signature(NamedTuple):
    """An op takes `operand_count` operands that all have one type."""

    operand_count: int
    operands: Category
    results: Category | None = None
    """What a cast may convert to. It is None for any other op."""


def _signatures(signature: Signature, names: str) -> dict[str, Signature]:
    return dict.fromkeys(names.split(), signature)


DIVISIONS = _signatures(Signature(2, INTEGERS), "divsi divui remsi remui ceildivsi ceildivui floordivsi")
ARITH = {
    **DIVISIONS,
    **_signatures(Signature(2, INTEGERS), "addi subi muli andi ori xori shli shrsi shrui minsi minui maxsi maxui"),
    **_signatures(Signature(2, FLOATS), "addf subf mulf divf remf maximumf minimumf maxnumf minnumf"),
    "negf": Signature(1, FLOATS),
}
MATH = {
    **_signatures(Signature(1, INTEGERS), "absi ctlz cttz ctpop"),
    **_signatures(Signature(1, FLOATS), "absf ceil floor round roundeven trunc sqrt rsqrt cbrt"),
    **_signatures(Signature(1, FLOATS), "exp exp2 expm1 log log2 log10 log1p erf erfc"),
    **_signatures(Signature(1, FLOATS), "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"),
    **_signatures(Signature(2, FLOATS), "copysign atan2"),
    "ipowi": Signature(2, INTEGERS),
    "fma": Signature(3, FLOATS),
}
CASTS = {
    **_signatures(Signature(1, INTEGERS, INTEGERS), "extsi extui trunci index_cast index_castui"),
    **_signatures(Signature(1, FLOATS, FLOATS), "extf truncf convertf"),
    **_signatures(Signature(1, FLOATS, INTEGERS), "fptosi fptoui"),
    **_signatures(Signature(1, INTEGERS, FLOATS), "sitofp uitofp"),
    "bitcast": Signature(1, REALS, REALS),
}
SIGNATURES = {
    **ARITH,
    **MATH,
    **CASTS,
    **_signatures(Signature(2, FLOATS), "powf hypot cmpf"),
    "cmpi": Signature(2, INTEGERS),
}


def check_operands(name: str, operands: Sequence[Node]) -> None:
    """Raises `MalformedError` unless the scalar op exists and takes these operands."""
    signature = SIGNATURES.get(name)
    if signature is None:
        raise MalformedError(f"'{name}' is not a supported function of scalars")
    expect_count(operands, signature.operand_count, "operands")
    element = operands[0].type
    if not signature.operands.includes(element):
        raise MalformedError(f"{name} takes {signature.operands.name}, not {element}")
    for operand in operands[1:]:
        if operand.type != element:
            raise MalformedError(f"{name} takes operands of one type, not {element} and {operand.type}")


def check_cast(name: str, source: str, target: str) -> None:
    """Raises `MalformedError` unless the cast can give the target type from the source type."""
    results = CASTS[name].results
    if results is not None and not results.includes(target):
        raise MalformedError(f"{name} gives {results.name}, not {target}")
    if not _allows_growth(name, bit_width(target) - bit_width(source)):
        raise MalformedError(f"{name} cannot convert {source} to {target}")


def _allows_growth(cast_name: str, added_bits: int) -> bool:
    if cast_name == "bitcast":
        return added_bits == 0
    if cast_name.startswith("ext"):
        return added_bits >= 0
    if cast_name.startswith("trunc"):
        return added_bits <= 0
    return True
