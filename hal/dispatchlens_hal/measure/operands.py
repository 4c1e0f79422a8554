"""The real operands and results of dispatches, and the reproducer of one."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dispatchlens_analyses.errors import InputError, ProgramError
from dispatchlens_analyses.host.commands import Command, Dispatch
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.rewrites.benchmarks import device_driver
from dispatchlens_analyses.rewrites.reproducers import Piece, pieces_of, reproducer_function
from dispatchlens_analyses.rewrites.standalone import command_line, compile_flags, spelling_of, standalone_module
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.device.instance import Instance, array_from, complete_inputs
from dispatchlens_hal.device.processor import CommandBuffer
from dispatchlens_hal.jobs import Job, Json, Progress
from dispatchlens_hal.measure.running import AnnouncingDevice


class Observation(NamedTuple):
    """Arrays are as they are saved; `pieces` has the true types of the outputs."""

    dispatch: Dispatch
    inputs: list[Any]
    outputs: list[Any]
    pieces: list[Piece]


class _Finished(Exception):
    pass


class Observer(AnnouncingDevice):
    """Hands over the first execution of each selected site. When `observe` returns True, the run ends."""

    allows_synthetic = True

    def __init__(self, job: Job, progress: Progress, observe: Callable[[Observation], bool]) -> None:
        super().__init__(job, progress)
        self.job, self.observe = job, observe
        self.seen: dict[Op, str | None] = {}  # With the reason, where a site could not be handed over.

    def execute(self, stretches: Sequence[Sequence[Command]]) -> None:
        for command in (each for wave in stretches for each in wave):
            self.announce(command)
            buffer, selection = CommandBuffer([[self.launch(command)]]), self.job.selection
            inputs, outputs = list[Piece](), list[Piece]()
            if (
                isinstance(command, Dispatch)
                and command.op not in self.seen
                and (selection is None or command.op.start in selection)
            ):
                try:
                    (inputs, outputs), self.seen[command.op] = pieces_of(command), None
                except ProgramError as error:
                    self.seen[command.op] = error.message
            given = self._arrays(command, inputs)
            buffer.run(self.threads)
            if (
                outputs
                and isinstance(command, Dispatch)
                and self.observe(Observation(command, given, self._arrays(command, outputs), outputs))
            ):
                raise _Finished

    def _arrays(self, command: Command, pieces: Sequence[Piece]) -> list[Any]:
        ranges = [piece.range_in(command) for piece in pieces] if isinstance(command, Dispatch) else []
        return [
            array_from(self.bytes_of(place, command.op), piece.as_saved.element, piece.as_saved.shape).copy()
            for place, piece in zip(ranges, pieces)
        ]

    def run(self, program: Program) -> Op:
        function = program.entry_point(self.job.function)
        inputs, instance = complete_inputs(program, function, self.job.inputs), Instance(program, self)
        self.progress({"doing": "compiling"})
        instance.prepare(function, inputs)
        with contextlib.suppress(_Finished):
            instance.call(function, inputs)
        return function


def reproducer(program: Program, seen: Observation, origin: str, is_synthetic: bool) -> Json:
    """The files to write, by name."""
    assert seen.dispatch.export
    arrays = {f"input{place}.npy": each for place, each in enumerate(seen.inputs)} | {
        f"expected{place}.npy": each for place, each in enumerate(seen.outputs)
    }
    flags = [f"--{'input' if name.startswith('input') else 'expected_output'}=@{name}" for name in arrays]
    heading = [
        f"The dispatch of {seen.dispatch.export.reference} in {origin}, alone.",
        (
            f"Its inputs come from a run on {'synthetic' if is_synthetic else 'the given'} data. "
            "The expected results are those of the Dispatch Lens CPU HAL."
        ),
        "Compile and run:",
        command_line("iree-compile", *compile_flags(program), "reproducer.mlir", "-o", "reproducer.vmfb"),
        command_line(
            "iree-run-module",
            "--module=reproducer.vmfb",
            f"--device={device_driver(program)}",
            "--function=main",
            *flags,
        ),
    ]
    text = standalone_module(
        program, heading, [seen.dispatch.export], reproducer_function("main", seen.dispatch, spelling_of(program))
    )
    return {"reproducer.mlir": text, **arrays}


def operands(program: Program, job: Job, progress: Progress) -> Json:
    """The reproducer of the first selected site that a call reaches."""
    found: list[Observation] = []

    def keep(seen: Observation) -> bool:
        found.append(seen)
        return True

    device = Observer(job, progress, keep)
    function = device.run(program)
    if not found:
        op, reason = next(
            iter(device.seen.items()), (function, f"a call of @{function.symbol} reaches none of the selected sites")
        )
        raise InputError(reason or "this dispatch writes nothing", op)
    files = reproducer(program, found[0], job.options.get("origin", "the program"), bool(device.synthetic))
    return {
        "export": found[0].dispatch.export and found[0].dispatch.export.name,
        "data": "synthetic" if device.synthetic else "given",
        "files": files,
    }
