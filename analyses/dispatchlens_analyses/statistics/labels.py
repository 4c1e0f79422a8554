"""Names each site in the model's own words: its kind of work, its layer, its weight and where it came from."""

import os
from collections import Counter
from collections.abc import Container, Iterable, Mapping

from msgspec import Struct

from dispatchlens_analyses.effects.data_flow import DataFlow, data_flow
from dispatchlens_analyses.host.commands import Command, Dispatch
from dispatchlens_analyses.host.dry_runs import DryRun
from dispatchlens_analyses.model.kinds import WorkKind, kind_of
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.model.sites import Site
from dispatchlens_analyses.statistics.layer_names import is_block, is_meaningful, layer_name, weight_name
from dispatchlens_grammar.memoizing import memoized
from dispatchlens_grammar.origins import origins_of
from dispatchlens_grammar.tree import Op

_SEVERAL = object()  # Stands for the layer of a value that several layers use.
_NO_LAYER = "(no layer)"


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
        """The most specific of its names."""
        return self.node or self.weight or self.layer


def label_of(program: Program, site: Site, run: DryRun) -> SiteLabel:
    """Returns the label of a site, as the first execution in a call shows it."""
    return _labels_in(program, run).get(site.op) or SiteLabel(
        kind=kind_of(program.export_at(site)), node=program.node_of(site.op), source=_source_of(site.op)
    )


@memoized
def _labels_in(program: Program, run: DryRun) -> dict[Op, SiteLabel]:
    flow = data_flow(program, run)
    nodes = {op: program.node_of(op) for op in run.dispatches}
    keys = {command: next(filter(is_meaningful, keys), None) for command, keys in flow.parameters.items()}
    named: dict[Command, str] = {}
    for command in flow.producers:
        paths = filter(None, (nodes.get(command.op), keys.get(command)))
        if isinstance(command, Dispatch) and (layer := next(filter(None, map(layer_name, paths)), None)):
            named[command] = layer
    layers = _layers_of_all(named, flow) if named else {}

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


def _layers_of_all(named: Mapping[Command, str], flow: DataFlow) -> dict[Command, str]:
    """Returns the layers of the commands that name one, and of those that can be told from their neighbours."""
    guesses = _with_neighbours(named, flow)
    after_named = _reached_from(named, flow.producers.items())
    before_named = _reached_from(named, reversed(flow.consumers.items()))

    def is_plausible(command: Command) -> bool:
        is_enclosed = command in after_named and command in before_named
        has_named_bias = any(_adds_named_bias(consumer, flow) for consumer in flow.consumers[command])
        return has_named_bias or (is_enclosed and command in guesses and is_block(guesses[command]))

    # A matmul or a convolution with weights of its own is a layer of the model, even if those have lost their names.
    unnamed = (command for command in flow.weight_reads if command not in named and _is_contraction(command))
    unplaced = {command: _NO_LAYER for command in unnamed if not is_plausible(command)}
    layers = _with_neighbours({**named, **unplaced}, flow) if unplaced else guesses
    return {command: layer for command, layer in layers.items() if layer != _NO_LAYER}


def _reached_from(starts: Container[Command], edges: Iterable[tuple[Command, list[Command]]]) -> set[Command]:
    """Returns the commands that a path leads to. `edges` gives each command after those that lead to it."""
    reached: set[Command] = set()
    for command, sources in edges:
        if any(source in starts or source in reached for source in sources):
            reached.add(command)
    return reached


def _is_contraction(command: Command) -> bool:
    return isinstance(command, Dispatch) and kind_of(command.export) in (WorkKind.MATMUL, WorkKind.CONVOLUTION)


def _adds_named_bias(command: Command, flow: DataFlow) -> bool:
    return not _is_contraction(command) and any(key.endswith("bias") for key in flow.parameters.get(command, ()))


def _with_neighbours(named: Mapping[Command, str], flow: DataFlow) -> dict[Command, str]:
    """Returns the layer of each command: its own, else the one that alone uses its results, else that of a producer."""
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
