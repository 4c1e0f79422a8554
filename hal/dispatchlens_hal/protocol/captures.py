"""The tensors of one dispatch, copied to files so that they can be looked at."""

from typing import Literal

import msgspec

from dispatchlens_hal.protocol.common import Data, Place

Role = Literal["output", "inner", "input", "result", "argument"]


class Counterpart(msgspec.Struct, frozen=True, kw_only=True):
    """The reference's values for a tensor, in that tensor's shape and on its scale."""

    name: str | None
    """The node that made them, if the reference ran in its framework."""
    path: str
    element: str
    mask_path: str | None
    """A file with a byte for each element, which is 0 where the tensor has padding that the reference lacks."""
    relative_error: float | str
    is_rescaled: bool
    """Whether one side is quantised, so that the values were mapped by a fitted scale."""


class CapturedTensor(msgspec.Struct, frozen=True, kw_only=True):
    """A tensor that a dispatch or a function reads or makes."""

    role: Role
    number: int
    """Its position among the tensors of its role."""
    op_offset: int | None
    """The op of the kernel that has it as its result."""
    label: str | None
    """The name of the op that makes it, or of the parameter that it is."""
    shape: tuple[int, ...]
    element: str
    """The type of a real number. A complex tensor has its parts along an added last dimension."""
    is_unsigned: bool = False
    """Whether its signless integers appear to be unsigned."""
    part_of: str | None = None
    """The type of the whole tensor, if the dispatch touches only this part of it."""
    path: str | None
    """The file of its elements, with at least a byte for each. It is None if the tensor is too large to keep."""
    counterpart: Counterpart | None = None


class ReachedSite(Place, frozen=True, kw_only=True):
    """A site that has run, in the initializers or in the call."""

    number: int
    symbol: str
    executions: int


class Capture(msgspec.Struct, frozen=True, kw_only=True):
    """The tensors that were asked for, and the sites whose tensors could be asked for instead."""

    tensors: list[CapturedTensor]
    sites: list[ReachedSite]
    data: Data
    notes: list[str]
    """What was left out, and why."""
