"""The checks that keep a malformed op from becoming malformed IR.

Each raises `MalformedError`, and the builder adds the op's name and place. `what` names the thing in the message.
"""

from collections.abc import Sequence, Sized

from dispatchlens_analyses.symbolic.nodes import Index, Node
from dispatchlens_grammar.errors import MalformedError


def expect_count(items: Sized, count: int, what: str) -> None:
    if len(items) != count:
        raise MalformedError(f"the number of {what} is {len(items)}, but should be {count}")


def expect_count_between(items: Sized, least: int, most: int, what: str) -> None:
    if not least <= len(items) <= most:
        raise MalformedError(f"the number of {what} is {len(items)}, but should be from {least} to {most}")


def expect_some(items: Sized, what: str) -> None:
    if len(items) == 0:
        raise MalformedError(f"it has no {what}")


def expect_type(value: Node, element: str, what: str) -> None:
    if value.type != element:
        raise MalformedError(f"{what} has the type {value.type}, but should have {element}")


def expect_types(values: Sequence[Node], elements: Sequence[str], what: str) -> None:
    """Checks that there is one value for each element type, and that it has that type."""
    actual = [value.type for value in values]
    if actual != list(elements):
        raise MalformedError(f"{what} have the types ({', '.join(actual)}), but should have ({', '.join(elements)})")


def expect_dimension(dimension: int, rank: int) -> None:
    if not 0 <= dimension < rank:
        raise MalformedError(f"it names dimension {dimension}, but the rank is {rank}")


def expect_dimensions(dimensions: Sequence[int], rank: int) -> None:
    """Checks that each dimension exists, and that none is named twice."""
    for dimension in dimensions:
        expect_dimension(dimension, rank)
    if len(set(dimensions)) != len(dimensions):
        raise MalformedError(f"it names a dimension twice in {list(dimensions)}")


def expect_permutation(dimensions: Sequence[int], rank: int) -> None:
    if sorted(dimensions) != list(range(rank)):
        raise MalformedError(f"{list(dimensions)} does not name each of {rank} dimensions once")


def expect_nonzero(divisor: Index, what: str) -> None:
    """Checks that a divisor is not the constant 0. One that only the running kernel knows passes."""
    if divisor == 0:
        raise MalformedError(f"{what} is 0")
