"""Runs host functions over numbers, expressions and unknowns. What each op means is in `ops/`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from dispatchlens_analyses.errors import InputError, ProgramError
from dispatchlens_analyses.host.commands import Command, Copy, Dispatch, Machine, Released, Submission
from dispatchlens_analyses.host.planner import plan
from dispatchlens_analyses.host.values import Allocation, Array, Range
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.symbolic.nodes import Index, Node, unknown
from dispatchlens_grammar.tree import Block, Op, Region
from dispatchlens_grammar.values.patterns import MalformedError
from dispatchlens_grammar.values.types import Shaped

Handler = Callable[["Host", Op], Any]
HANDLERS: dict[str, Handler] = {}
_Function = TypeVar("_Function", bound=Handler)
_TERMINATORS = (".yield", ".return", "scf.condition", "cf.br", "cf.cond_br", "cf.switch")
# Without a device, loops are followed for so many turns and steps, and then summarised.
TURN_LIMIT = 256
FOLLOWED_STEPS = 100_000
STEP_LIMIT = 1_000_000
CALL_DEPTH_LIMIT = 200


def evaluates(*names: str) -> Callable[[_Function], _Function]:
    """Registers the meaning of host ops. The function returns their result, or a list of them."""

    def register(function: _Function) -> _Function:
        HANDLERS.update(dict.fromkeys(names, function))
        return function

    return register


class TooLongError(ProgramError):
    pass


class Host:
    """One instance of a module. `initial_value` gives a global that has not been stored to."""

    def __init__(self, program: Program, machine: Machine, initial_value: Callable[[Host, Op], Any]) -> None:
        self.program = program
        self.machine = machine
        self.initial_value = initial_value
        self.globals: dict[Op, Any] = {}
        self.values: dict[str, Any] = {}
        self.times: Index = 1
        self.steps = 0
        self.commands: list[Command] = []  # Of the stream.cmd.execute that is open.
        self.symbols: dict[str, str] = {}  # What each dynamic size stands for.
        self.gaps: list[ProgramError] = []  # The ops that a dry run could not evaluate.
        self.first_turns: dict[Op, Dispatch] = {}  # What the sites of a summarised loop do the first time.
        self.op: Op
        self._frames: list[dict[str, Any]] = []
        self._pending: list[Command] = []
        self._fresh: list[Allocation] = []
        self._held: list[Allocation] = []

    @property
    def may_follow_loops(self) -> bool:
        return self.machine.is_exact or self.steps < FOLLOWED_STEPS

    def get(self, name: str) -> Any:
        try:
            return self.values[name]
        except KeyError:
            if self.machine.is_exact:
                raise ProgramError(f"{name} is not defined", self.op) from None
            return unknown(f"{name} is not defined")

    def field(self, name: str) -> Any:
        return self.get(self.op.view.one(name))

    def fields(self, name: str) -> list[Any]:
        return [self.get(value) for value in self.op.view.all(name)]

    def size(self, name: str) -> Index:
        return as_size(self.field(name))

    def sizes(self, name: str) -> list[Index]:
        return [as_size(value) for value in self.fields(name)]

    def resource(self, name: str, size: str | None = None) -> Range:
        """The value of that name as bytes. One that we know nothing of becomes a resource of the stated size."""
        value = self.get(name)
        if isinstance(value, Array | Range):
            return value.range if isinstance(value, Array) else value
        if self.machine.is_exact:
            raise ProgramError(f"{name} is not a buffer", self.op)
        made = self.values[name] = Allocation(
            as_size(self.get(size)) if size else unknown(f"the size of {name} is not stated"), "opaque", None
        ).whole
        return made

    def range(self, field: str) -> Range:
        return self.resource(self.op.view.one(field), self.op.view.optional(f"{field}_size"))

    def shape(self, shaped: Shaped, dynamic: list[Index]) -> list[Index]:
        """Takes the dynamic sizes from the front of the list."""
        return [
            size if size is not None else dynamic.pop(0) if dynamic else unknown("a size is not stated")
            for size in shaped.shape
        ]

    def enter(self, function: Op, arguments: Sequence[Any]) -> list[Any]:
        """A call from outside. Every command that it leads to is recorded by the time it returns."""
        self.op, self.values, self._frames, self.times = function, {}, [], 1
        self._pending, self._fresh = [], []
        results = self.call(function, arguments)
        self.flush(results, is_last=True)
        return results

    def call(self, function: Op, arguments: Sequence[Any]) -> list[Any]:
        if not function.regions:
            raise ProgramError(f"@{function.symbol} has no body in this file", self.op)
        if len(self._frames) > CALL_DEPTH_LIMIT:
            raise TooLongError(f"calls nest deeper than {CALL_DEPTH_LIMIT}", self.op)
        self._frames.append(self.values)
        self.values = {}
        try:
            return self.run(function.regions[0], arguments)
        finally:
            self.values = self._frames.pop()

    def run(self, region: Region, arguments: Sequence[Any]) -> list[Any]:
        """Gives the operands of the op that ends the region."""
        from dispatchlens_analyses.host.branches import run_blocks

        outer = self.op
        try:
            if len(region.blocks) > 1:
                return run_blocks(self, region, arguments)
            return self.yielded(self.run_block(region.blocks[0], arguments))
        finally:
            self.op = outer

    def yielded(self, terminator: Op | None) -> list[Any]:
        view = terminator and (terminator.view if self.machine.is_exact else terminator.view_or_none)
        return [self.get(name) for name in (*view.all("condition"), *view.all("operand"))] if view else []

    def run_block(self, block: Block, arguments: Sequence[Any]) -> Op | None:
        """Stops at the terminator, and gives it."""
        self.values.update(zip((name for name, _ in block.arguments), arguments))
        self.steps += len(block.ops) + 1
        if self.steps > STEP_LIMIT and not self.machine.is_exact:
            raise TooLongError(f"the host code takes more than {STEP_LIMIT:,} steps", block.region.owner)
        for op in block.ops:
            if op.name.endswith(_TERMINATORS):
                self.op = op
                return op
            self.step(op)
        return None

    def step(self, op: Op) -> None:
        self.op = op
        try:
            result = self._evaluate(op)
        except (InputError, TooLongError):
            raise
        except ProgramError as error:
            if self.machine.is_exact:
                raise
            self.gaps.append(error)
            result = [unknown(error.message)] * len(op.results)
        self.values.update(zip(op.results, result if isinstance(result, list) else [result]))

    @contextlib.contextmanager
    def repeated(self, times: Index) -> Iterator[None]:
        before, self.times = self.times, self.times * times
        try:
            yield
        finally:
            self.times = before

    def checkpoint(self) -> Callable[[], None]:
        """Gives a function that takes back everything recorded and stored from here on."""
        self.flush()
        count, variables, held = len(self.machine.events), dict(self.globals), list(self._held)

        def restore() -> None:
            submitted = (
                each
                for event in self.machine.events[count:]
                if isinstance(event, Submission)
                for each in event.commands
            )
            for command in (*submitted, *self._pending):
                if isinstance(command, Dispatch):
                    self.first_turns.setdefault(command.op, command)
            del self.machine.events[count:]
            self.globals, self._held, self._pending, self._fresh = dict(variables), list(held), [], []

        return restore

    def new_tensor(self, size: Index) -> Range:
        self._fresh.append(Allocation(size, "tensor", self.op))
        return self._fresh[-1].whole

    def clone(self, source: Range) -> Range:
        """Tensors are values, so an op that changes one works on a clone, which the planner drops if it can."""
        target = self.new_tensor(source.length)
        self.enqueue(Copy(self.op, self.times, source, target))
        return target

    def enqueue(self, command: Command) -> None:
        self._pending.append(command)

    def flush(self, results: Sequence[Any] = (), is_last: bool = False) -> None:
        """Plans and submits the commands on tensor values so far."""
        if not (self._pending or self._fresh or (is_last and self._held)):
            return
        frames = [] if is_last else [*self._frames, self.values]
        values = [*results, *self.globals.values(), *(value for frame in frames for value in frame.values())]
        ranges = (value.range if isinstance(value, Array) else value for value in values)
        live = {each.allocation for each in ranges if isinstance(each, Range)}
        for event in plan(self._pending, self._fresh, live):
            self.machine.record(event)
        self._held += [each for each in self._fresh if each.kind == "output"]
        kept = {each.whole.placed.allocation for each in live}
        for allocation in (each for each in self._held if each not in kept):
            allocation.kind = "transient"
            self.machine.record(Released(allocation))
        self._held = [] if is_last else [each for each in self._held if each in kept]
        self._pending, self._fresh = [], []

    def _evaluate(self, op: Op) -> Any:
        handler = HANDLERS.get(op.name) or HANDLERS.get(op.name.partition(".")[0] + ".*")
        if handler is None:
            is_source = op.name.startswith(("linalg.", "torch.", "stablehlo.", "tosa.", "onnx."))
            advice = "; compile the program to the flow or stream phase first" if is_source else ""
            raise ProgramError(f"{op.name} is not supported in host code{advice}", op)
        try:
            return handler(self, op)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            cause = str(error) if isinstance(error, MalformedError) else "its operands do not fit it"
            raise ProgramError(f"{op.name} is not understood: {cause}", op) from error


def as_size(value: Any) -> Index:
    return value if isinstance(value, int | Node) else unknown("a size is not a number")
