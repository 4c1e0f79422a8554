"""A plan: every decision about how a kernel runs, as a value that can be printed and compared."""

from typing import TypeVar

import msgspec

from dispatchlens_hal.compiler.steps import (
    MinimalFiltering,
    PackedProduct,
    ProductInPlace,
    Reduction,
    RegisterTile,
    RowBlocks,
    Scalar,
    SlidingWindow,
    Step,
    Vectorize,
    WhyScalar,
)

StepT = TypeVar("StepT", bound=Step)

# The reasons that cost speed. For the others, a scalar loop is the best code there is.
_FALLBACK_REASONS = (WhyScalar.SUB_BYTE_STORES, WhyScalar.SHARED_PLACE)


class NestPlan(msgspec.Struct, frozen=True, kw_only=True):
    """The decisions about one nest."""

    steps: tuple[Step, ...]
    """The steps in the order in which they are applied. Each works on what the earlier ones built."""

    def find(self, kind: type[StepT]) -> StepT | None:
        """Returns the first step of a kind, if there is one."""
        return next((step for step in self.steps if isinstance(step, kind)), None)

    @property
    def schedule(self) -> str:
        """The name of the schedule that the nest gets."""
        if self.find(RegisterTile) is not None:
            return "contraction"
        if self.find(PackedProduct) or self.find(MinimalFiltering):
            return "packed product"
        if self.find(ProductInPlace) is not None:
            return "product in place"
        if self.find(RowBlocks) is not None:
            return "blocks of rows"
        if self.find(SlidingWindow) is not None:
            return "sliding window"
        if all(not isinstance(step, Vectorize) for step in self.steps) and self.find(Scalar) is not None:
            return "scalar"
        return "vectorized"


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    """How one kernel runs on one target. `str()` gives a line for each decision."""

    nests: tuple[NestPlan, ...]
    """A plan for each nest that the passes leave, in the order of the program."""
    reductions: tuple[Reduction, ...] = ()
    """The folds that run across lanes by themselves."""
    is_scalar: bool = False
    """Whether the whole kernel is plain loops, which sum in order and call the C library's functions."""
    fallback: WhyScalar | None = None
    """Why the whole kernel is scalar, unless the target asked for that."""
    constant_bindings: tuple[int, ...] = ()
    """The bindings that must hold the same bytes on every launch."""

    @property
    def scalar_reason(self) -> str | None:
        """Why the kernel fell back to scalar code. It is None if any of it is vectorized, or if that was asked for."""
        if self.is_scalar:
            return None if self.fallback is None else self.fallback.value
        if self.reductions or any(nest.schedule != "scalar" for nest in self.nests):
            return None
        for nest in self.nests:
            for step in nest.steps:
                if isinstance(step, Scalar) and step.reason in _FALLBACK_REASONS:
                    return step.reason.value
        return None

    def __str__(self) -> str:
        lines = []
        if self.is_scalar:
            lines.append(f"scalar kernel, as {self.fallback or 'that was asked for'}")
        for number, nest in enumerate(self.nests):
            lines.append(f"nest {number}: {nest.schedule}")
            lines += [f"  {step}" for step in nest.steps]
        lines += map(str, self.reductions)
        return "\n".join(lines)

    def to_json(self) -> bytes:
        return msgspec.json.encode(self)
