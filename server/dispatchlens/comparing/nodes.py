"""Puts ONNX Runtime's time for the nodes of a model beside the times of the sites that came from them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from dispatchlens.comparing.backends import by_backend
from dispatchlens.comparing.model_terms import TRANSFERS
from dispatchlens.comparing.rates import spent_ns
from dispatchlens.workspace.importers import ImportedModel
from dispatchlens.workspace.node_timing.messages import KernelTime
from dispatchlens_analyses.statistics.layer_names import layer_name
from dispatchlens_hal.backends.registry import BASELINE, OUR_DEVICE, PEER_NAME
from dispatchlens_hal.protocol.profiles import NodeGroup, Profile, SiteProfile, Status

_NO_NODE = "(kernels of no node)"
_NO_KERNEL = "(sites of no kernel)"
_NO_LAYER = "(no layer)"
_SEVERAL_LAYERS = "(fused across layers)"


@dataclass
class _Members:
    """What a group holds."""

    nodes: list[str] = field(default_factory=list)
    kernels: list[KernelTime] = field(default_factory=list)
    sites: list[SiteProfile] = field(default_factory=list)


def node_groups(
    profile: Profile, kernels: Iterable[KernelTime], model: ImportedModel, is_by_layer: bool, is_selection: bool
) -> list[NodeGroup]:
    """Returns the groups with most to win first. Each kernel, and each site of the call, is in exactly one.

    Of a selection, only the kernels count that share a node with its sites.
    """
    sites = [site for site in profile.dispatches if site.label and not site.at_load]
    sites_of: dict[str, list[SiteProfile]] = defaultdict(list)
    for site in sites:
        sites_of[site.node or ""].append(site)
    node_making = {value: name for name, node in model.nodes.items() for value in node.outputs}

    groups: dict[str, _Members] = defaultdict(_Members)
    group_of_node: dict[str, str] = {}
    for kernel in kernels:
        nodes = list(dict.fromkeys(node_making[value] for value in kernel.values if value in node_making))
        own_sites = [site for node in nodes for site in sites_of.get(node, ())]
        if is_selection and not own_sites:
            continue
        if not nodes:
            name = _NO_NODE
        elif is_by_layer:
            name = _shared_layer(nodes, own_sites)
        else:
            name = _chief_node(nodes, own_sites, kernel, model)
        groups[name].nodes += nodes
        groups[name].kernels.append(kernel)
        group_of_node |= dict.fromkeys(nodes, name)
    for site in sites:
        groups[_layer_of(site) if is_by_layer else group_of_node.get(site.node or "", _NO_KERNEL)].sites.append(site)

    timed = {
        name: {site.offset: site for site in each.dispatches}
        for name, each in by_backend(profile).items()
        if name != PEER_NAME
    }
    rows = [_timed_group(name, members, timed) for name, members in groups.items()]
    if profile.total.transfers_ns and not is_selection:
        times = {**dict.fromkeys([*timed, PEER_NAME]), profile.backend.name: profile.total.transfers_ns}
        rows.append(NodeGroup(name=TRANSFERS, nodes=[], kernels=[], sites=0, times_ns=times, headroom_ns=None))
    return sorted(rows, key=lambda row: (row.headroom_ns or 0, row.times_ns[PEER_NAME] or 0), reverse=True)


def _layer_of(site: SiteProfile) -> str:
    return (site.label.layer if site.label else None) or _NO_LAYER


def _shared_layer(nodes: Sequence[str], sites: Sequence[SiteProfile]) -> str:
    """Returns the layer of a kernel's sites or, if it has none, the one that its nodes' names give."""
    layers = set(map(_layer_of, sites)) or set(filter(None, map(layer_name, nodes)))
    return _SEVERAL_LAYERS if len(layers) > 1 else next(iter(layers), _NO_LAYER)


def _chief_node(nodes: Sequence[str], sites: Sequence[SiteProfile], kernel: KernelTime, model: ImportedModel) -> str:
    """Returns the node of the slowest site, or else one of the kernel's own kind, or else the last."""
    if timed := [site for site in sites if spent_ns(site)]:
        return max(timed, key=spent_ns).node or nodes[-1]
    alike = (node for node in nodes if any(operator.endswith(model.nodes[node].kind) for operator in kernel.operators))
    return next(alike, nodes[-1])


def _timed_group(name: str, members: _Members, timed: Mapping[str, Mapping[int, SiteProfile]]) -> NodeGroup:
    times = {
        backend: _sum([_site_ns(sites[site.offset]) for site in members.sites]) for backend, sites in timed.items()
    }
    times[PEER_NAME] = _sum([kernel.median_ns for kernel in members.kernels])
    shipped = times.get(BASELINE.name if BASELINE.name in times else OUR_DEVICE.name)
    known = [time for time in times.values() if time is not None]
    return NodeGroup(
        name=name,
        nodes=members.nodes,
        kernels=[operator for kernel in members.kernels for operator in kernel.operators],
        sites=len(members.sites),
        times_ns=times,
        headroom_ns=round(shipped - min(known), 1) if shipped is not None and len(known) > 1 else None,
    )


def _site_ns(site: SiteProfile) -> float | None:
    return spent_ns(site) if site.status is Status.OK else None


def _sum(times: Sequence[float | None]) -> float | None:
    """Returns the sum, or None if there is nothing to add or a part is not known."""
    known = [time for time in times if time is not None]
    return round(sum(known), 1) if times and len(known) == len(times) else None
