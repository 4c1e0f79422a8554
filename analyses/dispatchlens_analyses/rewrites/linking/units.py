"""What is linked: the variants of executables, or the executables themselves where they have no variants."""

from dataclasses import dataclass, field

from dispatchlens_analyses.model.executables import EXPORTS, VARIANT
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.rewrites.devices import is_chosen_variant
from dispatchlens_grammar.tree import Op

# The first releases end each region with an op such as `hal.executable_end`.
_TERMINATOR_SUFFIXES = ("_end", ".end", "module_terminator")


@dataclass(eq=False)
class Unit:
    """One module of kernels with its exports, and what linking decides about their names."""

    executable: Op
    holder: Op  # The op that holds the exports and the module: a variant, or else the executable.
    module: Op  # The innermost module, which holds the kernels and all that they use.
    interfaces: dict[str, str] = field(default_factory=dict)  # The name of each `hal.interface` after linking.
    renamed: dict[str, str] = field(default_factory=dict)  # The same for the module's symbols that change theirs.
    folded: set[Op] = field(default_factory=set)  # The members that are left out, since an earlier one is equal.

    @property
    def exports(self) -> list[Op]:
        return [op for op in self.holder.body if op.name in EXPORTS]

    @property
    def extras(self) -> list[Op]:
        """What the holder has besides exports and the module, such as a condition or a block of constants."""
        return [op for op in members_of(self.holder) if op.name not in EXPORTS and op.name != "builtin.module"]


def members_of(op: Op) -> list[Op]:
    """Returns the ops directly inside an op, without a terminator."""
    return [member for member in op.body if not member.name.endswith(_TERMINATOR_SUFFIXES)]


def linkable_units(program: Program, target: str) -> list[Unit]:
    """Returns the units that the glob chooses, of the executables that are like the first and in the same module."""
    units = []
    for executable in program.executables:
        if executable.parent is not program.executables[0].parent:
            continue
        for holder in _chosen_holders(executable, target):
            if module := _innermost_module(holder):
                units.append(Unit(executable, holder, module))
    return [unit for unit in units if unit.executable.name == units[0].executable.name]


def _chosen_holders(executable: Op, target: str) -> list[Op]:
    if executable.name == "hal.executable.source":
        return []
    if executable.name == "hal.executable":
        return [op for op in executable.body if op.name == VARIANT and is_chosen_variant(op, target)]
    return [executable]


def _innermost_module(holder: Op) -> Op | None:
    """Returns the module of the kernels. Some backends nest one of their own, such as `spirv.module`, in the first."""
    module = next((op for op in holder.body if op.name == "builtin.module"), None)
    if module is None:
        return None
    members = members_of(module)
    while len(members) == 1 and members[0].name.endswith(".module"):
        module = members[0]
        members = members_of(module)
    return module
