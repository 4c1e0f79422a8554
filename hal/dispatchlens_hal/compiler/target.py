"""The machine that a kernel is compiled for, and the instruments that are built into it."""

import os
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from dispatchlens_analyses.errors import InputError
from dispatchlens_hal.machine import data_cache_bytes
from dispatchlens_native.objects import Cpu, host_cpu

KIB = 1 << 10
MIB = 1 << 20

AVX512_BYTES = 64
AVX2_BYTES = 32
BASELINE_VECTOR_BYTES = 16  # SSE2 and NEON.
LANE_BITS = 32

_V2 = ("sse2", "ssse3", "sse4.1", "sse4.2", "popcnt")
_V3 = (*_V2, "avx", "avx2", "bmi", "bmi2", "f16c", "fma")
X86_LEVELS = {
    "x86-64": ("sse2",),
    "x86-64-v2": _V2,
    "x86-64-v3": _V3,
    "x86-64-v4": (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"),
}


class Caches(NamedTuple):
    """The data caches of one core, and how much of each kind of data the schedules count on keeping in them."""

    l1_bytes: int = 32 * KIB
    l2_bytes: int = 512 * KIB
    line_bytes: int = 64
    l3_bytes: int = 32 * MIB  # It is shared with other cores.

    @property
    def colliding_stride(self) -> int:
        """Rows that are a multiple of this many elements apart fall into the same few sets of L1."""
        return 4 * self.line_bytes

    @property
    def strip_bytes(self) -> int:
        """A contraction's results between two epilogues, which stay in L1 beside what passes through it."""
        return self.l1_bytes // 2

    @property
    def transposed_strip_bytes(self) -> int:
        """The same when the epilogue transposes them, in which case they stay in L2."""
        return self.l2_bytes // 2

    @property
    def panel_bytes(self) -> int:
        """One panel of packed B."""
        return self.l2_bytes * 3 // 8

    @property
    def block_bytes(self) -> int:
        """All panels that are packed at once."""
        return self.l2_bytes // 2

    @property
    def kept_block_bytes(self) -> int:
        """The panels that are used at once if they were packed ahead. The next such block arrives beside them."""
        return self.l2_bytes // 3

    @property
    def partial_sum_bytes(self) -> int:
        """The partial results of a sum that is done in blocks, which may spill into L3."""
        return max(self.l2_bytes, 2 * MIB)

    @property
    def resident_a_bytes(self) -> int:
        """A larger A is taken to come from memory on every pass over it."""
        return max(self.l2_bytes, 2 * MIB)

    @property
    def prefetched_b_bytes(self) -> int:
        """B of this size or more is taken to come from memory, and is prefetched."""
        return min(self.l2_bytes, 512 * KIB)

    @property
    def streamed_bytes(self) -> int:
        """The same for an array that a sum reads only once, such as the weights of a matvec."""
        return min(self.l2_bytes, 128 * KIB)


def host_caches() -> Caches:
    """Returns this machine's caches, with usual sizes for those that the system does not state."""
    sizes = data_cache_bytes()
    usual = Caches()
    return Caches(
        l1_bytes=sizes.get(1, usual.l1_bytes),
        l2_bytes=sizes.get(2, usual.l2_bytes),
        l3_bytes=sizes.get(3, usual.l3_bytes),
    )


@dataclass(frozen=True)
class Target:
    """A processor in LLVM's terms, and how many of its threads a kernel may use."""

    triple: str
    cpu: str
    features: str
    threads: int = 1
    # Asks for plain loops and the C library's functions, which the fast schedules are tested against.
    is_scalar: bool = False
    caches: Caches = field(default_factory=Caches)
    # The bindings that hold the same bytes on every launch, so that what is made of them alone can be kept.
    constant_bindings: tuple[int, ...] = ()

    @property
    def processor(self) -> Cpu:
        """What LLVM needs to know of the target."""
        return Cpu(self.triple, self.cpu, self.features)

    def has(self, feature: str) -> bool:
        """Returns whether the processor has a feature, named as LLVM names it: `avx2`, say."""
        return f"+{feature}" in self.features.split(",")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def vector_bytes(self) -> int:
        """The size of a vector register."""
        if self.has("avx512bw"):
            return AVX512_BYTES
        if self.has("avx2"):
            return AVX2_BYTES
        return BASELINE_VECTOR_BYTES

    @property
    def lanes(self) -> int:
        """How many 32-bit elements a vector register holds."""
        return self.vector_bytes * 8 // LANE_BITS

    @property
    def registers(self) -> int:
        """How many vector registers there are."""
        return 16 if self.is_x86 and self.vector_bytes < AVX512_BYTES else 32

    @property
    def vector_register_class(self) -> str | None:
        """The letter that asks for a vector register in inline assembly, or None if we do not know it."""
        if self.is_x86:
            return "v" if self.vector_bytes == AVX512_BYTES else "x"
        return "w" if self.triple.startswith(("aarch64", "arm64")) else None

    @property
    def converts_halves(self) -> bool:
        """Whether there are instructions that convert between f16 and f32."""
        return self.has("f16c") or self.triple.startswith(("aarch64", "arm64"))

    @property
    def has_fast_subnormals(self) -> bool:
        """Whether a multiply-add is known to take no longer with a subnormal operand. Intel's take far longer."""
        return self.cpu == "znver1"

    @property
    def multiplies_bf16_pairs(self) -> bool:
        """Whether one instruction adds two products of bf16 to each lane. On cores with AMX, two of f32 are faster."""
        return self.has("avx512bf16") and not self.has("amx-bf16")


@dataclass(frozen=True)
class Instruments:
    """What a kernel records or checks as it runs. With all of these off, it holds nothing but its work."""

    workgroups: bool = False  # Writes a record to the ring buffer for each workgroup.
    memory: bool = False  # Writes one for each load from, and store to, a binding.
    checks: bool = False  # Reports indices out of bounds and integer divisions by zero.
    floats: bool = False  # Reports a NaN or an Inf that reaches an op which may swallow it.
    blames: bool = False  # Reports the op that made one on which a result depends. This is slow.
    watched: tuple[int, ...] = ()  # Summarizes the values of these ops, given as positions in the function's walk.


def host_target(threads: int = 1, is_scalar: bool = False) -> Target:
    """Returns the target for this machine's processor, or for the level of x86-64 that `DISPATCHLENS_CPU` names."""
    triple, cpu, features = host_cpu()
    target = Target(triple, cpu, features, threads, is_scalar, host_caches())
    level = os.environ.get("DISPATCHLENS_CPU")
    if not level:
        return target
    if level not in X86_LEVELS or not all(map(target.has, X86_LEVELS[level])):
        raise InputError(f"DISPATCHLENS_CPU must be one of {', '.join(X86_LEVELS)}, and one that this processor has")
    return replace(target, cpu=level, features=",".join(f"+{feature}" for feature in X86_LEVELS[level]))
