"""Makes up the parameters that no file has, so that IREE and our device run every trial on the same weights."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from dispatchlens_analyses.effects.costs import cost_of, parameter_values
from dispatchlens_analyses.errors import InputError
from dispatchlens_analyses.host.commands import Copy, Dispatch
from dispatchlens_analyses.host.dry_runs import DryRun, dry_run
from dispatchlens_analyses.host.ssa_values import range_of
from dispatchlens_analyses.host.values import Allocation, Range
from dispatchlens_analyses.kernels.footprints import element_as_used
from dispatchlens_analyses.remedies import Remedy, Setting
from dispatchlens_analyses.symbolic.nodes import bounds
from dispatchlens_analyses.symbolic.sizes import evaluate
from dispatchlens_analyses.units import counted
from dispatchlens_grammar.values.constants import ParameterName
from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.device.parameters import Parameters
from dispatchlens_hal.device.storage import Allocator
from dispatchlens_hal.protocol.common import Data, StandIn
from dispatchlens_hal.protocol.jobs import Job, ParameterFile
from dispatchlens_hal.protocol.optimizations import Optimization
from dispatchlens_hal.synthetic import fill_synthetic

_ALIGNMENT = 64  # IREE maps a parameter that is aligned to this, and copies any other.


class MissingWeight(NamedTuple):
    """A parameter that no file has, with the type and shape in which a kernel first reads it."""

    length: int
    element: str = "f32"
    shape: Sequence[int] = ()


class _Placement(NamedTuple):
    """The bytes of an allocation that hold a parameter, or a part of one."""

    start: int
    end: int
    name: ParameterName


def missing_weights(call: Call, given: Parameters) -> dict[ParameterName, MissingWeight]:
    """Returns the parameters that the module's initializers and entry points read, and that `given` lacks."""
    others = [function for function in call.program.entry_points if function is not call.function]
    runs = [*call.load_runs(), call.dry_run(), *(dry_run(call.program, function) for function in others)]
    lengths: dict[ParameterName, int] = {}
    placements: dict[Allocation, list[_Placement]] = {}
    for allocation in dict.fromkeys(used.allocation for run in runs for used in _ranges_of(run)):
        for offset, length, _, name in allocation.contents:
            if name and not given.find(*name):
                lengths[name] = max(length, lengths.get(name, 0))
                placements.setdefault(allocation, []).append(_Placement(offset, offset + length, name))

    typed: dict[ParameterName, MissingWeight] = {}
    for command in (command for run in runs for command in run.commands) if lengths else ():
        if isinstance(command, Copy):
            _follow_copy(command, placements)
        elif isinstance(command, Dispatch):
            for read, element, shape in _reads_of(command):
                for _, _, name in _placed_in(read, placements):
                    typed.setdefault(name, MissingWeight(lengths[name], element, shape))
    return {name: typed.get(name, MissingWeight(length)) for name, length in lengths.items()}


def with_synthetic_weights(job: Job, weights: Mapping[ParameterName, MissingWeight], folder: Path) -> Job:
    """Returns the job with files in `folder` that hold these weights. Raises `InputError` if there is no room."""
    Allocator(job.settings.memory_bytes).check(sum(weight.length for weight in weights.values()), None)
    files = []
    for number, scope in enumerate(dict.fromkeys(name.scope for name in weights)):
        path = folder / f"synthetic{number}.safetensors"
        try:
            _write_safetensors(path, {name.key: weight for name, weight in weights.items() if name.scope == scope})
        except OSError as error:
            raise InputError(f"cannot write synthetic weights into {folder}: {error.strerror}") from None
        files.append(ParameterFile(scope, str(path)))
    return replace(job, settings=replace(job.settings, parameters=(*job.settings.parameters, *files)))


def labelled_synthetic(optimization: Optimization, names: Sequence[ParameterName], job: Job) -> Optimization:
    """Returns the optimization with the statement that these parameters were made up."""
    scope, key = names[0]
    note = (
        f"it was checked on synthetic weights only, in place of {counted(len(names), 'missing parameter')}, "
        f"and no weights were written. The first is '{key}'{f' of the scope {scope!r}' if scope else ''}"
    )
    return replace(
        optimization,
        data=Data.SYNTHETIC,
        synthetic=[*optimization.synthetic, StandIn.WEIGHTS],
        notes=[job.terms.advise(note, Remedy(Setting.PARAMETERS)), *optimization.notes],
    )


def _ranges_of(run: DryRun) -> Iterator[Range]:
    yield from filter(None, map(range_of, (*run.stored.values(), *run.results)))
    yield from (bound.range for command in run.commands for bound in command.ranges)


def _reads_of(dispatch: Dispatch) -> Iterator[tuple[Range, str, list[int]]]:
    """Yields the range, element type and shape of each tensor that a dispatch reads, if its kernel is understood."""
    export, cost = dispatch.export, cost_of(dispatch)
    if export is None or cost.why_unknown:
        return
    values = parameter_values(dispatch, export.kernel)
    for access, footprint in zip(cost.accesses, export.footprints):
        if not access.is_write:
            shape = [bounds(evaluate(extent, values)).low for extent in footprint.span.shape]
            yield access.range, element_as_used(export.kernel, footprint.span), shape


def _placed_in(held: Range, placements: Mapping[Allocation, Sequence[_Placement]]) -> list[_Placement]:
    """Returns the parameters in a range, with offsets from its start."""
    allocation, offset, length = held.placed
    if not (isinstance(offset, int) and isinstance(length, int)):
        return []
    return [
        _Placement(max(start - offset, 0), min(end - offset, length), name)
        for start, end, name in placements.get(allocation, ())
        if start < offset + length and offset < end
    ]


def _follow_copy(copy: Copy, placements: dict[Allocation, list[_Placement]]) -> None:
    allocation, offset, _ = copy.target.placed
    if isinstance(offset, int):
        for start, end, name in _placed_in(copy.source, placements):
            placements.setdefault(allocation, []).append(_Placement(offset + start, offset + end, name))


def _write_safetensors(path: Path, weights: Mapping[str, MissingWeight]) -> None:
    """Writes each weight as bytes, one at a time, so that they are never all in memory."""
    table = {}
    end = 0
    for key, weight in weights.items():
        table[key] = {"dtype": "U8", "shape": [weight.length], "data_offsets": [end, end + weight.length]}
        end += weight.length + -weight.length % _ALIGNMENT
    header = msgspec.json.encode(table)
    header += b" " * (-(len(header) + 8) % _ALIGNMENT)
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for seed, weight in enumerate(weights.values()):
            data = np.zeros(weight.length + -weight.length % _ALIGNMENT, np.uint8)
            fill_synthetic(data, weight.element, weight.shape, seed, is_weight=True)
            file.write(data.data)
