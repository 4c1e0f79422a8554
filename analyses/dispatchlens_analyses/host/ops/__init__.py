"""What each op in host code means. Importing a module registers its handlers."""

from dispatchlens_analyses.host.ops import (
    check,
    control,
    flow,
    hal,
    hal_commands,
    lists,
    parameters,
    scalar,
    stream,
    stream_async,
    stream_commands,
    util,
)

__all__ = [
    "check",
    "control",
    "flow",
    "hal",
    "hal_commands",
    "lists",
    "parameters",
    "scalar",
    "stream",
    "stream_async",
    "stream_commands",
    "util",
]
