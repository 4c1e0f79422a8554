"""The instructions that add several products of narrow elements to each 32-bit lane, as two tables.

`DOT_INSTRUCTIONS` says how a processor does an op of the kernel IR. `BYTE_PRODUCTS` says with which op it best sums
products of bytes. None of them saturates, so x86's `pmaddubsw` is not among them.
"""

from typing import NamedTuple

from dispatchlens_hal.compiler.target import LANE_BITS, Target


class DotOp(NamedTuple):
    """An op of the kernel IR on two words, whose fields it multiplies, and an addend."""

    products: int
    is_left_signed: bool
    is_right_signed: bool = True


DOT_OPS = {
    "dot2": DotOp(2, is_left_signed=True),  # With an addend of f32, the fields are bf16.
    "dot4": DotOp(4, is_left_signed=False),
    "signed_dot4": DotOp(4, is_left_signed=True),
}


class DotInstruction(NamedTuple):
    """An instruction that does one of `DOT_OPS` on whole registers."""

    op: str
    addend: str
    feature: str
    vector_bytes: int
    intrinsic: str
    accumulates: bool = True


DOT_INSTRUCTIONS = (
    DotInstruction("dot2", "f32", "avx512bf16", 64, "x86.avx512bf16.dpbf16ps.512"),
    DotInstruction("dot2", "i32", "avx512bw", 64, "x86.avx512.pmaddw.d.512", accumulates=False),
    DotInstruction("dot2", "i32", "avx2", 32, "x86.avx2.pmadd.wd", accumulates=False),
    DotInstruction("dot2", "i32", "sse2", 16, "x86.sse2.pmadd.wd", accumulates=False),
    DotInstruction("dot4", "i32", "avx512vnni", 64, "x86.avx512.vpdpbusd.512"),
    DotInstruction("dot4", "i32", "avxvnni", 32, "x86.avx512.vpdpbusd.256"),
    DotInstruction("dot4", "i32", "i8mm", 16, "aarch64.neon.usdot.v4i32.v16i8"),
    DotInstruction("signed_dot4", "i32", "dotprod", 16, "aarch64.neon.sdot.v4i32.v16i8"),
)


def dot_instruction(target: Target, op: str, addend: str, lanes: int | None = None) -> DotInstruction | None:
    """Returns the target's widest instruction for an op that takes at most these lanes, or else its whole registers."""
    for instruction in DOT_INSTRUCTIONS:
        own_lanes = 8 * instruction.vector_bytes // LANE_BITS
        fits = own_lanes == target.lanes if lanes is None else own_lanes <= min(lanes, target.lanes)
        is_there = target.has(instruction.feature) or (instruction.feature == "sse2" and target.is_x86)
        if (instruction.op, instruction.addend) == (op, addend) and fits and is_there:
            return instruction
    return None


class ByteProduct(NamedTuple):
    """A way to sum products of bytes. Unless the op takes four of them to a lane, they are unsigned and spread out."""

    name: str
    op: str
    cost: float
    """The instructions for four products in each lane. A multiplication of whole lanes counts twice."""
    is_a_signed: bool = False
    is_b_signed: bool = False
    halves_multiplications: bool = False
    """Whether two additions take the place of every other multiplication."""
    cpus: tuple[str, ...] = ()
    """The processors on which it beats the other ways of its cost, if not all."""

    @property
    def products(self) -> int:
        """The products that the op adds to a lane."""
        return DOT_OPS[self.op].products if self.op in DOT_OPS else 1


BYTE_PRODUCTS = {
    product.name: product
    for product in (
        ByteProduct("signed quads", "signed_dot4", 1, is_a_signed=True, is_b_signed=True),
        ByteProduct("quads", "dot4", 1, is_b_signed=True),
        # These cores have one pipe that multiplies integers, and three that add them.
        ByteProduct("halved pairs", "dot2", 4, halves_multiplications=True, cpus=("znver1", "znver2")),
        ByteProduct("pairs", "dot2", 4),
        ByteProduct("singles", "multiply_add", 8),
    )
}
"""By name."""


def byte_products_for(target: Target) -> list[ByteProduct]:
    """Returns the ways that a target has to sum products of bytes, the fastest first."""
    ways = (way for way in BYTE_PRODUCTS.values() if way.op not in DOT_OPS or dot_instruction(target, way.op, "i32"))
    return sorted(ways, key=lambda way: (way.cost, bool(way.cpus) and target.cpu not in way.cpus))
