"""Finds the node at fault among those that some sites have fused.

It is the first node of the reference whose values none of our ops computes, and that leads to no values that one does.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from dispatchlens_grammar.tree import Op
from dispatchlens_hal.drift.differences import may_be_masked
from dispatchlens_hal.drift.pairs import Pair, Pairs
from dispatchlens_hal.drift.recordings import values_of
from dispatchlens_hal.drift.watching import WatchedOp, is_alike
from dispatchlens_hal.measure.probe_words import Watch
from dispatchlens_hal.protocol.arrays import NumpyArray
from dispatchlens_hal.protocol.drifts import GraphNode, RecordedTensor

# After a gross fault nothing is paired any more. The search ends when this many sites in a row have told nothing new.
_PATIENCE = 6
_NODES_AHEAD = 64  # How many nodes, from the first that is still in doubt, are compared with the ops of a site.
_SHARE_OF_ERROR = 0.01  # A fault moves a tensor's range or mean by at least about this share of its relative error.
_SHARE_OF_ALLOWANCE = 0.25


class NodeSearch:
    """Is given the sites that compute a wrong pair, in order, with the values of their ops."""

    def __init__(self, pairs: Pairs, pair: Pair, error: float) -> None:
        self._pairs = pairs
        self._pair = pair
        self._theirs = pairs.theirs.tensors
        self._tolerance = max(_SHARE_OF_ALLOWANCE * pairs.allowed_error(pair), _SHARE_OF_ERROR * min(error, 0.1))
        # What led to an earlier pair is right, also if a later site computes it again.
        earlier = (other.theirs for other in pairs.pairs.values() if other.ours < pair.ours)
        proven = {member for number in earlier for member in pairs.their_region(number).members}
        self._doubtful = (pairs.their_region(pair.theirs).members - proven) | {pair.theirs}
        self._from_inputs = set(pairs.theirs.arguments)
        for number, tensor in enumerate(self._theirs):
            if not self._from_inputs.isdisjoint(tensor.operands):
                self._from_inputs.add(number)
        self._summaries: dict[int, Watch] = {}
        self._masked: set[int] = set()
        self._watched: list[tuple[RecordedTensor, Sequence[WatchedOp]]] = []
        self._last_right: WatchedOp | None = None
        self._idle_sites = 0

    @property
    def is_settled(self) -> bool:
        return self._idle_sites >= _PATIENCE

    def add(self, site: RecordedTensor, ops: Sequence[WatchedOp]) -> None:
        """Clears the nodes whose values the ops of a site compute, and those that lead to them."""
        suspect = self._suspect()
        candidates = sorted(self._doubtful & self._from_inputs - {self._pair.theirs})[:_NODES_AHEAD]
        for op in ops:
            for number in candidates:
                if number in self._doubtful and self._computes(op, number):
                    self._clear(number)
                    self._last_right = op
        self._watched.append((site, ops))
        self._idle_sites = self._idle_sites + 1 if self._suspect() == suspect else 0

    def node(self) -> GraphNode | None:
        """Returns the node at fault. There is none if the reference returns an argument as it is."""
        return self._theirs[self._suspect()].made_by

    def place(self, site_nodes: Mapping[int, str]) -> tuple[RecordedTensor, Op | None]:
        """Returns the site that computes the node at fault, and the first op there that follows the right ones."""
        ops = [(site, op) for site, site_ops in self._watched for op in site_ops]
        start = next((position + 1 for position, (_, op) in enumerate(ops) if op is self._last_right), 0)
        node = self.node()
        named = [site for site, _ in self._watched if node and site_nodes.get(site.offset) == node.name]
        inputs = self._pairs.their_region(self._suspect()).inputs
        fed = [site for site, _ in self._watched if inputs & self._their_inputs_of(site)]
        sites = named[-1:] or fed or [site for site, _ in self._watched]
        for site, op in ops[start:]:
            is_right = any(self._computes(op, number) for number in self._summaries.keys() - self._doubtful)
            if site in sites and not op.keeps_values and not is_right:
                return site, op.source.op
        return (sites[-1] if sites else self._pairs.ours.tensors[self._pair.ours]), None

    def _their_inputs_of(self, site: RecordedTensor) -> set[int]:
        region = self._pairs.our_region(self._pairs.ours.tensors.index(site))
        return {self._pairs.pairs[number].theirs for number in region.inputs}

    def _suspect(self) -> int:
        """Returns the first tensor in doubt whose node computes. Ops do not show what is only moved, or is constant."""
        doubtful = sorted(self._doubtful & self._from_inputs) or [self._pair.theirs]
        nodes = ((number, self._theirs[number].made_by) for number in doubtful)
        return next((number for number, node in nodes if node and not node.only_moves), doubtful[-1])

    def _computes(self, op: WatchedOp, number: int) -> bool:
        if number not in self._summaries:
            values = values_of(self._pairs.theirs, number)
            self._summaries[number] = _summary(values)
            if values.size and values.dtype.kind == "f" and may_be_masked(values):
                self._masked.add(number)
        summary = self._summaries[number]
        watches = filter(None, (op.values, op.body_result) if summary.values_seen else ())
        return any(is_alike(watch, summary, self._tolerance) for watch in watches)

    def _clear(self, number: int) -> None:
        self._doubtful.discard(number)
        if number not in self._masked:  # A summary shows only the mask, and nothing of what led to the other elements.
            for operand in self._doubtful.intersection(self._theirs[number].operands):
                self._clear(operand)


def _summary(values: NumpyArray) -> Watch:
    """Returns what a kernel's probe would note of some values. Of complex ones it notes nothing."""
    numbers = values.astype(np.float64) if values.dtype.kind != "c" else np.empty(0)
    known = numbers[~np.isnan(numbers)]
    with np.errstate(all="ignore"):
        return Watch(
            values_seen=numbers.size,
            least=float(known.min(initial=np.inf)),
            greatest=float(known.max(initial=-np.inf)),
            total=float(known.sum()),
            nans=numbers.size - known.size,
            total_magnitude=float(np.abs(known).sum()),
            zeros=int((known == 0).sum()),
            samples=[],
        )
