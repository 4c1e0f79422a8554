"""Regions of several blocks. They are followed while the conditions are known, and otherwise summarised."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.evaluator import TURN_LIMIT, Host, as_size
from dispatchlens_analyses.host.values import merged
from dispatchlens_analyses.symbolic.nodes import Index, ceil_div, maximum, product, unknown
from dispatchlens_grammar.ops.view import View
from dispatchlens_grammar.tree import Block, Op, Region

PASS_LIMIT = 6
BY_A_BRANCH = "it depends on a branch that only a run decides"
BY_A_LOOP = "it is in a loop whose length only a run decides"


class _Edge(NamedTuple):
    target: Block
    operands: Sequence[str]


def trip_count(lower: Any, upper: Any, step: Any) -> Index:
    return maximum(ceil_div(as_size(upper) - as_size(lower), as_size(step)), 0)


def run_blocks(host: Host, region: Region, arguments: Sequence[Any]) -> list[Any]:
    labelled = {block.label: block for block in region.blocks}
    restore = None if host.machine.is_exact else host.checkpoint()
    block, passed, turns = region.blocks[0], arguments, 0
    while True:
        terminator = host.run_block(block, passed)
        edges = _edges(host, terminator, labelled)
        if not edges:
            return host.yielded(terminator)
        turns += 1
        if restore and (
            len(edges) > 1 or turns > (TURN_LIMIT * len(labelled) if host.may_follow_loops else len(labelled))
        ):
            restore()
            return _Summary(host, region, labelled).run(arguments)
        block, passed = edges[0].target, [host.get(name) for name in edges[0].operands]


def _edges(host: Host, terminator: Op | None, labelled: dict[str | None, Block]) -> list[_Edge]:
    """Those that can be taken."""
    view = terminator and terminator.view_or_none
    if not view or not view.all("successor"):
        return []
    if not all(label in labelled for label in view.all("successor")):
        raise ProgramError("this branch leads to a block that does not exist", terminator)
    targets = [labelled[label] for label in view.all("successor")]
    if len(targets) == 1:
        return [_Edge(targets[0], view.all("operand"))]
    if view.name == "cf.switch":
        return _switch_edges(host, view, targets)
    edges = [_Edge(targets[0], view.all("if_true")), _Edge(targets[1], view.all("if_false"))]
    condition = host.get(view.one("condition"))
    return [edges[not condition]] if isinstance(condition, int) else edges


def _switch_edges(host: Host, view: View, targets: Sequence[Block]) -> list[_Edge]:
    operands, selector = iter(view.all("operand")), host.get(view.one("selector"))
    edges = [_Edge(target, list(itertools.islice(operands, len(target.arguments)))) for target in targets]
    cases = dict(zip(view.integers("case_values"), edges[1:]))
    return [cases.get(selector, edges[0])] if isinstance(selector, int) else edges


class _Summary:
    """Finds values that hold on every path, then records each block once, with how often it runs."""

    def __init__(self, host: Host, region: Region, labelled: dict[str | None, Block]) -> None:
        self.host, self.labelled = host, labelled
        self.order = self._reverse_postorder(region.blocks[0])
        self.incoming: dict[Block, dict[tuple[Block, int], tuple[Sequence[str], list[Any]]]] = {}
        self.exits: dict[Block, list[Any]] = {}
        self.at_headers: dict[Block, list[Any]] = {}

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        for _ in range(PASS_LIMIT):
            restore, before = self.host.checkpoint(), (dict(self.at_headers), sum(map(len, self.incoming.values())))
            self._pass(arguments, {})
            restore()
            if before == (self.at_headers, sum(map(len, self.incoming.values()))):
                break
        self._pass(arguments, self._frequencies())
        results = list(self.exits.values())
        return _merged_lists(results) if results else []

    def _pass(self, arguments: Sequence[Any], frequencies: dict[Block, Index]) -> None:
        for block in self.order:
            lists = [values for _, values in self.incoming.get(block, {}).values()]
            if block is not self.order[0] and not lists:
                continue
            if self._latches(block):
                lists = [self.at_headers[block], *lists] if block in self.at_headers else lists
                self.at_headers[block] = _merged_lists(lists)
            with self.host.repeated(frequencies.get(block, 1)):
                terminator = self.host.run_block(
                    block, self.at_headers.get(block) or (_merged_lists(lists) if lists else arguments)
                )
            edges = _edges(self.host, terminator, self.labelled)
            for place, edge in enumerate(edges):
                passed = [self.host.get(name) for name in edge.operands]
                self.incoming.setdefault(edge.target, {})[block, place] = edge.operands, passed
            if not edges:
                self.exits[block] = self.host.yielded(terminator)

    def _latches(self, block: Block) -> list[Block]:
        return [
            source for source, _ in self.incoming.get(block, ()) if self.order.index(source) >= self.order.index(block)
        ]

    def _frequencies(self) -> dict[Block, Index]:
        sources = {block: {source for source, _ in self.incoming.get(block, ())} for block in self.order}
        dominators: dict[Block, set[Block]] = {}
        for block in self.order:
            earlier = [dominators[source] for source in sources[block] if source in dominators]
            dominators[block] = {block} | (set.intersection(*earlier) if earlier else set())
        loops: dict[Block, set[Block]] = {}
        for header in filter(self._latches, self.order):
            loops[header], pending = {header}, self._latches(header)
            while pending:
                if (block := pending.pop()) not in loops[header]:
                    loops[header].add(block)
                    pending += sources[block]

        def frequency(block: Block) -> Index:
            around = [header for header, body in loops.items() if block in body]
            # It must run on every turn of each loop around it, and the outermost of them on every call.
            levels = zip([self.exits, *map(self._latches, around)], [*around, block])
            if any(inner not in dominators[end] for ends, inner in levels for end in ends):
                return unknown(BY_A_BRANCH)
            return product(self._turns(header, loops[header]) + (header is block) for header in around)

        return {block: frequency(block) for block in self.order}

    def _turns(self, header: Block, body: set[Block]) -> Index:
        """Known for a header that compares a counter with a limit, in a loop that adds a step to it."""
        defined = {name: op for block in body for op in block.ops for name in op.results}
        names, entering = [name for name, _ in header.arguments], self.incoming[header]
        leaving = {
            source for target, edges in self.incoming.items() if target not in body for source, _ in edges
        } & body
        view = header.ops[-1].view_or_none if header.ops else None
        test = defined.get(view.optional("condition") or "") if view else None
        if not view or not test or test.name != "arith.cmpi" or len(entering) != 2 or leaving != {header}:
            return unknown(BY_A_LOOP)
        counter, limit = test.view.all("operand")
        stays = self.labelled.get(view.all("successor")[0]) in body
        if (
            counter not in names
            or not stays
            or (test.view.word("predicate") or "").split()[0] not in ("slt", "ult", "2", "6")
        ):
            return unknown(BY_A_LOOP)
        by_side = {source in body: edge for (source, _), edge in entering.items()}
        addition = defined.get(by_side[True][0][names.index(counter)])
        if (
            not addition
            or addition.name != "arith.addi"
            or addition.view.all("operand")[0] != counter
            or False not in by_side
        ):
            return unknown(BY_A_LOOP)
        step = self.host.get(addition.view.all("operand")[1])
        return trip_count(by_side[False][1][names.index(counter)], self.host.get(limit), step)

    def _reverse_postorder(self, entry: Block) -> list[Block]:
        order: list[Block] = []
        seen, pending = set(), [(entry, False)]
        while pending:
            block, is_done = pending.pop()
            if is_done:
                order.append(block)
            elif block not in seen:
                seen.add(block)
                view = block.ops[-1].view_or_none if block.ops else None
                labels = view.all("successor") if view else ()
                pending += [
                    (block, True),
                    *((self.labelled[label], False) for label in labels if label in self.labelled),
                ]
        return order[::-1]


def _merged_lists(lists: Sequence[Sequence[Any]]) -> list[Any]:
    values = list(lists[0])
    for other in lists[1:]:
        values = list(map(merged, values, other))
    return values
