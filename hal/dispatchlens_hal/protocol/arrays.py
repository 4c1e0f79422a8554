"""Names the type of numpy's arrays without importing numpy, which is slow to import."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy.typing import NDArray

    NumpyArray = NDArray[Any]
else:
    NumpyArray = Any

__all__ = ["NumpyArray"]
