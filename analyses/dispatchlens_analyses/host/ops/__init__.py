"""What each op in host code means. Importing a module registers its ops."""

from dispatchlens_analyses.host.ops import control, flow, hal, scalar, stream, stream_async

__all__ = ["control", "flow", "hal", "scalar", "stream", "stream_async"]
