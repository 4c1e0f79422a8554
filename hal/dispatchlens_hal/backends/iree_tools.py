"""The old home of `dispatchlens_hal.iree_tools`."""

# TRANSITIONAL
from dispatchlens_hal.iree_tools import HOST_CPU, HOW_TO_GET, IreeError, IreeTools

__all__ = ["HOST_CPU", "HOW_TO_GET", "IreeError", "IreeTools"]
