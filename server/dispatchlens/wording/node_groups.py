"""The table that sets ONNX Runtime's time for each node or layer beside IREE's and ours."""

from collections import Counter
from collections.abc import Iterator, Sequence

from dispatchlens.wording.columns import aligned
from dispatchlens_analyses.units import counted, duration
from dispatchlens_hal.backends.registry import BASELINE, OUR_DEVICE, PEER_LABEL, PEER_NAME
from dispatchlens_hal.protocol.profiles import NodeGroup

_TITLES = {BASELINE.name: BASELINE.label, OUR_DEVICE.name: "ours", PEER_NAME: PEER_LABEL}
_KERNELS_NAMED = 3


def backend_titles(groups: Sequence[NodeGroup]) -> dict[str, str]:
    """Returns the heading of each backend's column, by the backend's name."""
    return {name: title for name, title in _TITLES.items() if name in groups[0].times_ns}


def node_group_table(groups: Sequence[NodeGroup], top: int) -> Iterator[str]:
    """Yields the groups in order, and their sums. `top` limits the rows, but not those of unattributed time."""
    titles = backend_titles(groups)
    shown = [group for rank, group in enumerate(groups) if not top or rank < top or group.name.startswith("(")]
    rows = [
        (*titles.values(), "to win", "nodes", f"{PEER_LABEL} runs"),
        *(_row(group, list(titles)) for group in shown),
        (*(_sum_on(backend, groups) for backend in titles), "", "in sum", ""),
    ]
    is_alone = len(titles) == 1
    yield from aligned([(row[0], *row[2:]) for row in rows] if is_alone else rows)
    if hidden := len(groups) - len(shown):
        yield f"  The sums include {counted(hidden, 'more row')} (--top 0 lists all)."
    yield f"  {PEER_LABEL}'s times are medians inside a call under its profiler, which adds a little to each kernel."
    if BASELINE.name in titles:
        yield f"  {BASELINE.label}'s are those of its sites alone, with warm caches."
    if not is_alone and any(group.nodes and not group.sites for group in groups):
        yield "  Nodes without a site of their own are fused into a neighbour, whose time has theirs, or are folded."


def group_title(group: NodeGroup) -> str:
    """Returns the name of a layer, or that of a node with the number of those that are fused with it."""
    others = len(group.nodes) - 1
    return f"{group.name} and {others} more" if others and group.name in group.nodes else group.name


def kernels_text(group: NodeGroup) -> str:
    """Returns the most frequent of the operators that ONNX Runtime runs for a group."""
    counts = Counter(group.kernels).most_common()
    names = [name if count == 1 else f"{count} {name}" for name, count in counts[:_KERNELS_NAMED]]
    return ", ".join(names) + (", ..." if len(counts) > _KERNELS_NAMED else "")


def time_text(group: NodeGroup, backend: str) -> str:
    """Returns a group's time on a backend: `-` if that runs nothing for it, and `?` if the time is not known."""
    time = group.times_ns[backend]
    has_work = group.kernels if backend == PEER_NAME else group.sites
    return duration(time) if has_work or time is not None else "-"


def _row(group: NodeGroup, backends: Sequence[str]) -> tuple[str, ...]:
    times = (time_text(group, backend) for backend in backends)
    headroom = "-" if group.headroom_ns is None else duration(group.headroom_ns)
    return *times, headroom, group_title(group), kernels_text(group)


def _sum_on(backend: str, groups: Sequence[NodeGroup]) -> str:
    is_whole = all(time_text(group, backend) != duration(None) for group in groups)
    return duration(sum(group.times_ns[backend] or 0 for group in groups) if is_whole else None)
