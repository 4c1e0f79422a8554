"""Runs host functions over numbers, expressions and unknowns. What each op means is in `ops/`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from dispatchlens_analyses.errors import LEFT_OUT, InputError, ProgramError
from dispatchlens_analyses.host.branches import run_blocks, yielded_values
from dispatchlens_analyses.host.commands import Command, Machine
from dispatchlens_analyses.host.edges import TERMINATORS
from dispatchlens_analyses.host.planner import TensorQueue
from dispatchlens_analyses.host.ssa_values import CommandBuffer, Value
from dispatchlens_analyses.host.state import HostState
from dispatchlens_analyses.model.executables import Export
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.symbolic.nodes import unknown
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.interruption import checkpoint
from dispatchlens_grammar.ops.spellings import GAP
from dispatchlens_grammar.tree import Block, Op, Region

# A handler gives an op its meaning. It returns the op's result, or a list of its results.
Handler = Callable[["Host", Op], Value | list[Value]]
HANDLERS: dict[str, Handler] = {}
_Handler = TypeVar("_Handler", bound=Handler)

_STEP_LIMIT = 1_000_000  # Of a dry run. A device runs for as long as the program does.
_CALL_DEPTH_LIMIT = 200
_UNCOMPILED_OP_PREFIXES = ("linalg.", "torch.", "stablehlo.", "tosa.", "onnx.")


def evaluates(*names: str) -> Callable[[_Handler], _Handler]:
    """Registers a function as the handler of these ops. `dialect.*` stands for the ops that have no other."""

    def register(handler: _Handler) -> _Handler:
        HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register


class TooLongError(ProgramError):
    """The evaluation ran into a limit. This ends a dry run, which goes on after any other op that fails."""


class Host(HostState):
    """Evaluates the functions of a module, and hands what they ask of a device to a machine.

    `initial_value` gives the value of a global that has not been stored to.
    """

    def __init__(self, program: Program, machine: Machine, initial_value: Callable[[Host, Op], Value]) -> None:
        super().__init__(machine)
        self.program = program
        self.initial_value = initial_value
        self.open_commands: list[Command] | None = None  # Those of the `stream.cmd.execute` that is being evaluated.
        self.gaps: list[ProgramError] = []  # Why each op failed that a dry run went on without.

    def enter(self, function: Op, arguments: Sequence[Value]) -> list[Value]:
        """Calls a function from outside. Every command that it leads to is recorded by the time it returns."""
        # An earlier call may have ended in an error.
        self.op = function
        self.values = {}
        self.caller_values = []
        self.times = 1
        self.queue = TensorQueue(self.queue.outputs)

        results = self.call(function, arguments)
        self.finish_call(results)
        return results

    def call(self, function: Op, arguments: Sequence[Value]) -> list[Value]:
        """Runs a function with SSA values of its own, and returns its results."""
        if not function.regions:
            raise ProgramError(f"@{function.symbol} has no body in this file", self.op)
        if len(self.caller_values) > _CALL_DEPTH_LIMIT:
            raise TooLongError(f"calls nest deeper than {_CALL_DEPTH_LIMIT}", self.op)
        self.caller_values.append(self.values)
        self.values = {}
        try:
            return self.run(function.regions[0], arguments)
        finally:
            self.values = self.caller_values.pop()

    def run(self, region: Region, arguments: Sequence[Value]) -> list[Value]:
        """Runs a region, and returns the operands of the op that ends it."""
        owner = self.op
        try:
            if len(region.blocks) > 1:
                return run_blocks(self, self._run_block, region, arguments)
            return yielded_values(self, self._run_block(region.blocks[0], arguments))
        except MalformedError as error:
            raise _not_understood(self.op, error) from None
        finally:
            self.op = owner

    def bind_arguments(self, block: Block, arguments: Sequence[Value]) -> None:
        """Defines the arguments of a block."""
        for (name, _), value in zip(block.arguments, arguments):
            self.values[name] = value

    def step(self, op: Op) -> None:
        """Evaluates one op, and defines its results. If it fails in a dry run, they are unknown for that reason."""
        checkpoint()
        self.op = op
        try:
            results = self._evaluate(op)
        except (InputError, TooLongError):
            raise
        except ProgramError as error:
            if self.machine.is_exact:
                raise
            self._note_gap(op, error)
            results = [unknown(error.message)] * len(op.results)
        self.values.update(zip(op.results, results))

    def definition_of(self, attribute: str) -> Op:
        """Returns the function or global that an attribute of the current op refers to."""
        reference = self.op.view.require(attribute)
        definition = self.program.lookup(reference, self.op)
        if definition is None:
            raise ProgramError(f"{reference} is not defined", self.op)
        return definition

    def dispatched_export(self) -> Export | None:
        """Returns the export that the current op dispatches, or None if it is not in the file."""
        site = self.program.site_of(self.op)
        if site is None:
            return None
        return self.program.export_at(site)

    def _note_gap(self, op: Op, error: ProgramError) -> None:
        self.gaps.append(error)
        if op.name.startswith("hal.command_buffer."):
            # Another call may submit the command buffer, and must know that a command is missing from it.
            for value in self.values.values():
                if isinstance(value, CommandBuffer):
                    value.gaps.append(error)

    def _run_block(self, block: Block, arguments: Sequence[Value]) -> Op | None:
        """Evaluates the ops of a block up to its terminator, and returns the terminator."""
        self.bind_arguments(block, arguments)
        self.steps += len(block.ops) + 1
        if self.steps > _STEP_LIMIT and not self.machine.is_exact:
            raise TooLongError(f"the host code takes more than {_STEP_LIMIT:,} steps", block.region.owner)
        for op in block.ops:
            if op.name.endswith(TERMINATORS):
                self.op = op
                return op
            self.step(op)
        return None

    def _evaluate(self, op: Op) -> list[Value]:
        handler = HANDLERS.get(op.name) or _dialect_handler(op)
        try:
            result = handler(self, op)
        except MalformedError as error:
            raise _not_understood(op, error) from None
        return result if isinstance(result, list) else [result]


def _dialect_handler(op: Op) -> Handler:
    """Returns the handler that serves the whole dialect of an op. Raises `ProgramError` if there is none."""
    if op.name == GAP:
        raise ProgramError(LEFT_OUT, op)
    dialect = op.name.partition(".")[0]
    handler = HANDLERS.get(f"{dialect}.*")
    if handler is not None:
        return handler
    is_uncompiled = op.name.startswith(_UNCOMPILED_OP_PREFIXES)
    advice = "; compile the program to the flow or stream phase first" if is_uncompiled else ""
    raise ProgramError(f"{op.name} is not supported in host code{advice}", op)


def _not_understood(op: Op, error: MalformedError) -> ProgramError:
    return ProgramError(f"{op.name} is not understood: {error}", op)
