"""The instructions of CPUs that IREE names before the translation to LLVM."""

import re

import numpy as np

from dispatchlens_grammar.values.patterns import unquote
from dispatchlens_hal.stepping.faults import RefusalError
from dispatchlens_hal.stepping.frames import Frame
from dispatchlens_hal.stepping.reading import OpReader, Step, steps
from dispatchlens_hal.stepping.reductions import combiner_of, sum_of_products
from dispatchlens_hal.stepping.scalars import apply, converted
from dispatchlens_hal.stepping.values import Data, where

_BLEND = re.compile(r"vblendps \$0, \$1, \$2, (?P<lanes>0x[0-9a-fA-F]+)")
_DOT_PRODUCT_LENGTH = 4


@steps(*(f"arm_neon.intr.{name}" for name in ("smmla", "ummla", "usmmla", "bfmmla", "sdot")), "arm_neon.2d.sdot")
def multiply_add(op: OpReader) -> Step:
    """Adds to each lane the dot product of two rows. In a 2x2 matrix product, each row meets both of the other's."""
    left, right, accumulator = (op.view.one(field) for field in ("left", "right", "accumulator"))
    element = op.type().element
    instruction = op.name.rpartition(".")[2]
    is_dot_product = instruction == "sdot"

    def rows(data: Data, is_signed: bool, shape: tuple[int, ...]) -> Data:
        shape = (1, -1, _DOT_PRODUCT_LENGTH) if is_dot_product else shape
        return converted(data, element, is_signed).moved(lambda array: array.reshape((*shape, array.shape[-1])))

    def compute(frame: Frame) -> Data:
        first = rows(frame.data(left), not instruction.startswith("u"), (2, 1, -1))
        second = rows(frame.data(right), instruction != "ummla", (1, 2, -1))
        total = sum_of_products(first, second, [2], element).moved(lambda array: array.reshape(-1, array.shape[-1]))
        return apply(combiner_of("add", element), frame.data(accumulator), total)

    return op.gives(compute)


@steps("llvm.inline_asm")
def inline_assembly(op: OpReader) -> Step:
    """Knows the one instruction that transposes are made of on x86."""
    text = unquote(op.view.require("asm_string"))
    blend = _BLEND.fullmatch(text)
    if blend is None:
        raise RefusalError(
            f"llvm.inline_asm of '{text.split(maxsplit=1)[0] if text.strip() else ''}' is not supported", op.source_op
        )
    is_second = (int(blend["lanes"], 16) >> np.arange(op.shape()[0]) & 1).astype(np.bool_)[:, None]
    first, second = op.view.all("operand")
    return op.gives(lambda frame: where(is_second, frame.data(second), frame.data(first)))
