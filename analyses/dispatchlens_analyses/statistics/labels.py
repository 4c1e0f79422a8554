"""Names each site in the model's own words: its kind of work, its layer, its weight and where it came from."""

import os
import typing
from collections import Counter
from collections.abc import Mapping

from msgspec import Struct

from dispatchlens_analyses.host.commands import Command, Dispatch
from dispatchlens_analyses.host.dry_runs import DryRun
from dispatchlens_analyses.model.kinds import WorkKind, kind_of
from dispatchlens_analyses.model.origins import origins_of
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.model.sites import Site
from dispatchlens_analyses.statistics.data_flow import DataFlow, data_flow
from dispatchlens_analyses.statistics.layer_names import is_meaningful, layer_name, weight_name
from dispatchlens_grammar.tree import Op

_SEVERAL = object()  # Stands for the layer of a value that several layers use.


class SiteLabel(Struct, frozen=True, kw_only=True):
    """What a site is, in the model's terms."""

    kind: WorkKind
    """The sort of work that its kernel does."""
    layer: str | None = None
    """The layer that its node or its weights name, or else that of its neighbours in the data flow."""
    weight: str | None = None
    """The largest parameter that it reads, also if an initializer has repacked that."""
    node: str | None = None
    """The ONNX node, or other named location, that it was compiled from."""
    source: str | None = None
    """The place that it was compiled from, as `file:line`."""

    @property
    def name(self) -> str | None:
        """The most telling of its names."""
        return self.node or self.weight or self.layer


def label_of(program: Program, site: Site, run: DryRun) -> SiteLabel:
    """Returns the label of a site, as the first execution in a call shows it."""
    labels = typing.cast(dict[DryRun, dict[Op, SiteLabel]], program.chunk.cache.setdefault("labels", {}))
    if run not in labels:
        labels[run] = _labels_in(program, run)
    return labels[run].get(site.op) or SiteLabel(
        kind=kind_of(program.export_at(site)), node=program.node_of(site.op), source=_source_of(site.op)
    )


def _labels_in(program: Program, run: DryRun) -> dict[Op, SiteLabel]:
    flow = data_flow(program, run)
    nodes = {op: program.node_of(op) for op in run.dispatches}
    keys = {command: next(filter(is_meaningful, keys), None) for command, keys in flow.parameters.items()}
    named: dict[Command, str] = {}
    for command in flow.producers:
        paths = filter(None, (nodes.get(command.op), keys.get(command)))
        if isinstance(command, Dispatch) and (layer := next(filter(None, map(layer_name, paths)), None)):
            named[command] = layer
    layers = _with_neighbours(named, flow) if named else {}

    labels = {}
    for op, (first, *_) in run.dispatches.items():
        key = keys.get(first)
        labels[op] = SiteLabel(
            kind=kind_of(first.export),
            layer=layers.get(first),
            weight=weight_name(key) if key else None,
            node=nodes[op],
            source=_source_of(op),
        )
    return labels


def _with_neighbours(named: Mapping[Command, str], flow: DataFlow) -> dict[Command, str]:
    """Returns the layers of all commands. One that serves several layers, and comes from none, gets no layer."""
    downstream: dict[Command, object] = {}
    for command in reversed(flow.consumers):
        reached = {named.get(consumer) or downstream[consumer] for consumer in flow.consumers[command]} - {None}
        downstream[command] = _SEVERAL if len(reached) > 1 else next(iter(reached), None)

    layers: dict[Command, str] = {}
    for command, producers in flow.producers.items():
        upstream = Counter(layers[producer] for producer in producers if producer in layers)
        # A residual sum joins two values of the layer that it ends, although only the next one reads it.
        joined = next((layer for layer, count in upstream.items() if count > 1), None)
        served = downstream[command]
        layer = named.get(command) or joined or (served if isinstance(served, str) else next(iter(upstream), None))
        if layer:
            layers[command] = layer
    return layers


def _source_of(op: Op) -> str | None:
    return next((f"{os.path.basename(origin.file)}:{origin.line}" for origin in origins_of(op)), None)
