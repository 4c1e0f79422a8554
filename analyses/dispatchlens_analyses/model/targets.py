"""The processors that a module is compiled for."""

import re
from typing import NamedTuple

from dispatchlens_analyses.model.program import Program
from dispatchlens_grammar.tree import Op

_TARGET = re.compile(r'#hal\.executable\.target<"([^"]*)", "[^"]*"(?:, \{(.*?)\}>)?')
_TEXT_ENTRY = re.compile(r'(\w+) = "([^"]*)"')
_CPU_BACKEND = "llvm-cpu"
_BASELINE_CPUS = ("", "generic", "x86-64")


class StatedTarget(NamedTuple):
    """An executable target, and the op that states it."""

    op: Op
    backend: str
    triple: str
    cpu: str
    features: str

    @property
    def is_cpu(self) -> bool:
        return self.backend == _CPU_BACKEND

    @property
    def is_x86_cpu(self) -> bool:
        return self.is_cpu and self.triple.startswith("x86_64")

    @property
    def is_generic(self) -> bool:
        """Whether it is an x86 processor of which the compiler may assume no wide vectors."""
        return self.is_x86_cpu and self.cpu in _BASELINE_CPUS and "+avx" not in self.features


def stated_targets(program: Program) -> list[StatedTarget]:
    """Returns the targets of the module's devices."""
    targets = []
    for holder in filter(None, (program.chunk.module, *program.globals)):
        for backend, configuration in _TARGET.findall(program.chunk.expand(holder.own_text())):
            entries = dict(_TEXT_ENTRY.findall(configuration))
            triple, cpu, features = (entries.get(key, "") for key in ("target_triple", "cpu", "cpu_features"))
            targets.append(StatedTarget(holder, backend, triple, cpu, features))
    return targets
