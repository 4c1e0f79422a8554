"""Explains where a NaN or an Inf in a dispatch's output comes from, and tells a deliberate Inf from a fault."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from dispatchlens_analyses.kernels.ir import Kernel, all_statements, expressions_of
from dispatchlens_analyses.statistics.costs import Access
from dispatchlens_analyses.symbolic.nodes import walk
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.scalars import numpy_type
from dispatchlens_grammar.values.types import is_float
from dispatchlens_hal.compiler import probes
from dispatchlens_hal.device.storage import Bytes
from dispatchlens_hal.measure.sanitizer.scanning import Summary, element_of
from dispatchlens_hal.protocol.arrays import NumpyArray
from dispatchlens_hal.protocol.findings import FindingCode

_MASK_VALUE = -3e38  # Attention masks use the least finite f32, and two of them add up to -inf.


class NonFinite(NamedTuple):
    """NaN or Inf, with the ways to find it."""

    name: str
    code: FindingCode
    fault_bit: int
    """What an op reports when it makes one."""
    count_in: Callable[[Summary], int]
    mask_of: Callable[[NumpyArray], NumpyArray]


INF = NonFinite("Inf", FindingCode.FIRST_INF, probes.MADE_INF, lambda summary: summary.infinities, np.isinf)
NAN = NonFinite("NaN", FindingCode.FIRST_NAN, probes.MADE_NAN, lambda summary: summary.nans, np.isnan)


class Evidence(NamedTuple):
    """What is known of a dispatch that wrote a NaN or an Inf."""

    kind: NonFinite
    kernel: Kernel
    float_inputs: Sequence[Summary]
    output: Summary
    maker: Op | None
    """The first op that made such a value from others, if one did."""

    @property
    def inputs_hold_inf(self) -> bool:
        return any(summary.infinities for summary in self.float_inputs)

    def is_deliberate(self) -> bool:
        """Returns whether the values are infinities that mask something, or that the kernel only passes on."""
        if self.kind is not INF:
            return False
        constants = _float_constants(self.kernel)
        is_only_negative = self.output.greatest < math.inf
        least_operand = min([0, *constants, *(summary.least for summary in self.float_inputs)])
        if self.maker:
            return self.maker.name == "arith.addf" and is_only_negative and least_operand < _MASK_VALUE
        return is_only_negative or self.inputs_hold_inf or math.inf in constants

    def cause(self) -> str:
        """Returns a phrase on where the values come from."""
        inputs_hold_nan = any(summary.nans for summary in self.float_inputs)
        if self.kind is NAN and inputs_hold_nan and not self.maker:
            return "it comes in with an input, and no dispatch made it"
        maker = self.maker.name if self.maker else "the kernel"
        inputs = "inputs that hold an Inf" if self.inputs_hold_inf else "finite inputs"
        return f"{maker} makes it from {inputs}"


def describe_first(kind: NonFinite, count: int, output: Access, data: Bytes) -> str:
    """Returns a phrase on how many values of a kind an output has gained, and where the first of them is."""
    values = data.view(numpy_type(element_of(output))).astype(np.float64)
    first = int(np.argmax(kind.mask_of(values)))
    shape = [int(size) for size in (output.type or "").split("x")[:-1]]
    index = str(first)
    if len(shape) > 1 and math.prod(shape) == values.size:
        index = str([int(coordinate) for coordinate in np.unravel_index(first, shape)])
    return f"first {kind.name}: {count} of {values.size} elements of {output.type}, first at element {index}"


def _float_constants(kernel: Kernel) -> list[float]:
    roots = [root for statement in all_statements(kernel.statements) for root in expressions_of(statement)]
    return [value.detail for value in walk(roots) if value.op == "constant" and is_float(value.type)]
