"""The machine that a kernel is compiled for, and the instruments that are built into it."""

import os
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from dispatchlens_analyses.errors import InputError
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
    """How much of each kind of data the schedules count on keeping in a core's caches."""

    line_bytes: int = 64
    # Rows that are a multiple of this many elements apart fall into the same few sets of L1.
    colliding_stride: int = 256
    # A contraction's results between two epilogues, which stay in L1.
    strip_bytes: int = 24 * KIB
    # The same when the epilogue transposes them, in which case they stay in L2.
    transposed_strip_bytes: int = 256 * KIB
    # One panel of packed B.
    panel_bytes: int = 192 * KIB
    # All panels that are packed at once. Cores with AVX-512 have twice the L2 of the others.
    block_bytes: int = 256 * KIB
    avx512_block_bytes: int = 512 * KIB
    # The panels that are used at once if they were packed ahead. The next such block arrives beside them.
    kept_block_bytes: int = 128 * KIB
    # The partial results of a sum that is done in blocks.
    partial_sum_bytes: int = 2 * MIB
    # A larger A is taken to come from memory on every pass over it.
    resident_a_bytes: int = 2 * MIB
    # B of this size or more is taken to come from memory, and is prefetched.
    prefetched_b_bytes: int = 512 * KIB
    # The same for an array that a sum reads only once, such as the weights of a matvec.
    streamed_bytes: int = 128 * KIB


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
    def block_bytes(self) -> int:
        """How much of a contraction's B may be packed at once."""
        return self.caches.avx512_block_bytes if self.vector_bytes == AVX512_BYTES else self.caches.block_bytes

    @property
    def converts_halves(self) -> bool:
        """Whether there are instructions that convert between f16 and f32."""
        return self.has("f16c") or self.triple.startswith(("aarch64", "arm64"))

    @property
    def multiplies_bytes(self) -> bool:
        """Whether one instruction adds four products of bytes to each lane (VNNI)."""
        return self.has("avx512vnni") or (self.has("avxvnni") and self.vector_bytes == AVX2_BYTES)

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
    target = Target(triple, cpu, features, threads, is_scalar)
    level = os.environ.get("DISPATCHLENS_CPU")
    if not level:
        return target
    if level not in X86_LEVELS or not all(map(target.has, X86_LEVELS[level])):
        raise InputError(f"DISPATCHLENS_CPU must be one of {', '.join(X86_LEVELS)}, and one that this processor has")
    return replace(target, cpu=level, features=",".join(f"+{feature}" for feature in X86_LEVELS[level]))
