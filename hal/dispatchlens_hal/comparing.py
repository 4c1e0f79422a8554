"""Says where, and by how much, two arrays differ."""

from typing import Any

import numpy as np

# Relative tolerances, by the bytes of a float. bf16 has three bits fewer than f16.
_TOLERANCES = {8: 1e-9, 4: 1e-4, 2: 1e-2, 1: 0.25}


def difference(
    got: Any,
    wanted: Any,
    rtol: float | None = None,
    atol: float | None = None,
    names: tuple[str, str] = ("got", "expected"),
) -> str | None:
    """None if they agree. Integers must be equal. By default the absolute tolerance scales with the largest element."""
    if got.shape != wanted.shape:
        return f"the shapes differ: {names[0]} {list(got.shape)}, {names[1]} {list(wanted.shape)}"
    if wanted.dtype.kind in "iub":
        is_off, error = got != wanted, np.abs(got.astype(np.float64) - wanted.astype(np.float64))
        allowed = "integers must be equal"
    else:
        size = wanted.dtype.itemsize // (2 if wanted.dtype.kind == "c" else 1)
        usual = 4e-2 if wanted.dtype.name == "bfloat16" else _TOLERANCES[size]
        left, right = (each.astype(np.complex128 if wanted.dtype.kind == "c" else np.float64) for each in (got, wanted))
        rtol = usual if rtol is None else rtol
        atol = usual * float(np.abs(right[np.isfinite(right)]).max(initial=0)) if atol is None else atol
        with np.errstate(all="ignore"):
            is_off, error = (
                ~np.isclose(left, right, rtol, atol, equal_nan=True),
                np.nan_to_num(np.abs(left - right), nan=np.inf),
            )
        allowed = f"rtol {rtol:g}, atol {atol:.3g}"
    if not is_off.any():
        return None
    worst = np.unravel_index(int(np.argmax(np.where(is_off, error, -1))), got.shape)
    values = f"{names[0]} {got[worst]}, {names[1]} {wanted[worst]}, off by {error[worst]:.3g}"
    return (
        f"{int(is_off.sum())} of {got.size} elements differ ({allowed}); the worst is {list(map(int, worst))}: {values}"
    )
