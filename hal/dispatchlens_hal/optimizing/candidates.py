"""The sets of IREE's flags that the search tries. The likeliest gains come first."""

from collections.abc import Sequence
from typing import NamedTuple

_LEVEL = "--iree-opt-level"
_KEEP_ASSERTIONS = "--iree-opt-strip-assertions=false"


class FlagSet(NamedTuple):
    """Flags for `iree-compile`, which work together."""

    name: str
    flags: tuple[str, ...]
    helps_our_kernels: bool = False
    """Whether they change the dispatches in a way that our kernels may gain from too."""
    is_for_cpu: bool = False

    def flags_beside(self, user_flags: Sequence[str]) -> tuple[str, ...]:
        """Returns the flags that the set adds. Every level from O1 up would strip the program's assertions."""
        sets_level = _LEVEL in map(flag_name, self.flags)
        is_users_choice = flag_name(_KEEP_ASSERTIONS) in map(flag_name, user_flags)
        return (*self.flags, _KEEP_ASSERTIONS) if sets_level and not is_users_choice else self.flags


def flag_name(flag: str) -> str:
    """Returns a flag without its value, spelled with two dashes."""
    return f"--{flag.partition('=')[0].lstrip('-')}"


_O3 = "--iree-opt-level=O3"
_TILING = ("--iree-opt-data-tiling", "--iree-llvmcpu-enable-ukernels=all")
_IM2COL = "--iree-global-opt-use-im2col-for-convs"

STOCK = FlagSet("stock IREE", ())
# These may reorder sums, and change nothing else. That rules out --iree-global-opt-enable-qdq-to-integer-math, which
# treats NaNs and overflows differently, and the flags that narrow types or assume finite values.
FLAG_SETS = (
    FlagSet("O3", (_O3,), helps_our_kernels=True),
    FlagSet("O3, data tiling, microkernels, im2col", (_O3, *_TILING, _IM2COL), is_for_cpu=True),
    FlagSet("data tiling, microkernels", _TILING, is_for_cpu=True),
    FlagSet("aggressive fusion", ("--iree-dispatch-creation-enable-aggressive-fusion",), True),
    FlagSet("im2col", (_IM2COL,)),
    FlagSet("O2", ("--iree-opt-level=O2",), helps_our_kernels=True),
    FlagSet("propagated transposes", ("--iree-opt-aggressively-propagate-transposes",), True),
    FlagSet("padding fused", ("--iree-dispatch-creation-enable-fuse-padding-into-linalg-consumer-ops",)),
    FlagSet("contractions fused", ("--iree-dispatch-creation-enable-fuse-horizontal-contractions",)),
    FlagSet("split reductions", ("--iree-dispatch-creation-enable-split-reduction",)),
    FlagSet("data tiling", ("--iree-opt-data-tiling",)),
)
