"""The machine that a kernel is compiled for, and what is built into it."""

from dataclasses import dataclass

from dispatchlens_native.objects import host_cpu


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    threads: int = 1
    is_scalar: bool = False  # Plain loops and the C library's functions: what the fast schedules are tested against.

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512bw") else 32 if self.has("avx2") else 16

    @property
    def lanes(self) -> int:
        """Of 32 bits each."""
        return self.vector_bytes // 4

    @property
    def registers(self) -> int:
        return 16 if self.is_x86 and self.vector_bytes < 64 else 32

    @property
    def converts_halves(self) -> bool:
        return self.has("f16c") or self.triple.startswith(("aarch64", "arm64"))


@dataclass(frozen=True)
class Instruments:
    """With all of these off, a kernel holds nothing but its work."""

    workgroups: bool = False  # A record in the ring for each workgroup.
    memory: bool = False  # And one for each load from, and store to, a binding.
    checks: bool = False  # Reports indices out of bounds and integer divisions by zero.
    floats: bool = False  # Reports each op that makes a NaN or an Inf.
    watched: tuple[int, ...] = ()


def host_target(threads: int = 1, is_scalar: bool = False) -> Target:
    return Target(*host_cpu(), threads, is_scalar)
