"""Times sites alone, once for each distinct kernel and size."""

import functools
from collections.abc import Hashable, Sequence

from dispatchlens_analyses.effects.costs import cost_of
from dispatchlens_analyses.host.commands import Command
from dispatchlens_analyses.kernels.ir import Kernel, all_expressions
from dispatchlens_analyses.symbolic.nodes import Parameter, nodes_in
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.arrays import Bytes
from dispatchlens_hal.device.launches import Launch
from dispatchlens_hal.device.processor import CommandBuffer
from dispatchlens_hal.measure.replay import Snapshot
from dispatchlens_hal.measure.timing import RoundLength, Sampler
from dispatchlens_hal.protocol.profiles import Timing

THREADED_BATCH_NS = 1_000_000  # Waking the other threads must be a small part of a sample.
_BATCH_NS = 300_000
_ROUND = RoundLength(least_seconds=0.004, most_seconds=0.02)


class SiteSampler:
    """Times a site alone. It holds none of the site's memory between rounds."""

    def __init__(self, op: Op, threads: int) -> None:
        self.ops = [op]  # The site that is run, and then those that share its time.
        self.timing = Timing()
        self._threads = threads
        self._sampler = Sampler(_BATCH_NS if threads == 1 else THREADED_BATCH_NS)

    def take_round(self, launch: Launch, overwritten_inputs: Sequence[Bytes]) -> None:
        """Adds samples to the timing, each from the same inputs, and leaves memory as one execution would."""
        run = functools.partial(CommandBuffer([[launch]]).run, self._threads)
        self.timing = self._sampler.take_round(run, _ROUND, Snapshot(overwritten_inputs).restorer)


class WorkKeys:
    """Gives equal keys to launches that run the same kernel on the same sizes, so that they can share a timing."""

    def __init__(self) -> None:
        self._computing_parameters: dict[Kernel, list[Parameter]] = {}

    def key_of(self, command: Command, launch: Launch) -> Hashable:
        cost = cost_of(command)
        if cost.why_unknown:
            return command.op  # Its work depends on its data.
        kernel = launch.kernel
        if kernel not in self._computing_parameters:
            self._computing_parameters[kernel] = nodes_in(all_expressions(kernel.statements), Parameter)
        values = tuple(map(launch.parameters.get, self._computing_parameters[kernel]))
        return launch.compiled, values, tuple(access.type for access in cost.accesses), cost.bytes
