"""The vectorized nest, and the facts about a nest that both the schedules and the emitter need."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from dispatchlens_analyses.kernels.effect_nodes import After, PrefetchHint, Recorded, Watch, WriteHint
from dispatchlens_analyses.kernels.ir import Load, Loop, Nest, loads_in, reads_of
from dispatchlens_analyses.symbolic.building import rewrite
from dispatchlens_analyses.symbolic.nodes import Index, Node, Variable, constant, stride_along, walk
from dispatchlens_grammar.values.types import storage_bits

# A load with one of these strides reads the whole stretch and shuffles it, which is cheaper than a gather.
SHUFFLED_STRIDES = (2, 3, 4)
# These ops take a dozen instructions or more.
COSTLY_OPS = (
    *("exp", "tanh", "erf", "log", "powf", "exp2", "sin", "cos"),
    *("logistic", "gelu", "doubled_gelu", "exp_of_nonpositive"),
)
COSTLY_OP_WORK = 12


@dataclass
class VectorNest(Nest):
    """A nest whose last loop runs across the `width` lanes of a vector."""

    width: int = 1
    # The last two loops go in squares, so that loads along the last but one can be transposed in registers.
    is_tiled: bool = False
    # A last, partial vector may move back to overlap the one before it, and then needs no mask.
    may_overlap: bool = False
    # The vector loop goes outside the loop before it, so that loads which that loop does not move stay in registers.
    lanes_go_outside: bool = False
    # For each store, how many of the first lanes make it, if not all do. The nest's folds still run in all lanes.
    live_lanes: Sequence[Index] = ()
    # Its one store is non-temporal, if its buffer turns out to be aligned. It writes only whole vectors.
    bypasses_caches: bool = False


class AheadLoop(Loop):
    """A loop that only prepares weights. It uses no outer counter, so it can move out of the loops around it."""


def with_loops(nest: Nest, loops: Mapping[Variable, Index]) -> Nest:
    """Returns the nest's stores inside other loops."""
    return replace(nest, variables=list(loops), extents=list(loops.values()))


def with_replaced(nest: Nest, replacements: Iterable[tuple[Node, Node]]) -> Nest:
    """Returns the nest with whole expressions replaced, where `Nest.substituted` replaces only variables."""
    new_by_old = dict(replacements)
    return nest.with_roots(rewrite(nest.roots, lambda original, rebuilt: new_by_old.get(original, rebuilt)))


def after_all(effects: Sequence[Node], value: Node) -> Node:
    """Returns a value that is computed after some others, which are computed in their order."""
    if len(effects) < 2:
        return After(effects[0], value) if effects else value
    # A tree keeps the expression shallow.
    half = len(effects) // 2
    return After(after_all(effects[: half - 1], effects[half - 1]), after_all(effects[half:], value))


def hint(place: Node, is_for_writing: bool = False) -> Node:
    """Returns a node that only prefetches a place."""
    return (WriteHint if is_for_writing else PrefetchHint)(constant(0, place.type), place.expect(Load))


def is_sub_byte(element: str) -> bool:
    """Returns whether several elements of the type share a byte in memory."""
    return storage_bits(element) < 8


def stride_of(access: Load, counter: Variable) -> Index | None:
    """Returns how many elements a flattened access moves with each step of a loop, or None if that varies."""
    return stride_along(access.args[0], counter)


def strides_along(roots: Sequence[Node], counter: Variable) -> list[Index | None]:
    """Returns the stride of each access under the roots that moves with the counter."""
    return [stride_of(access, counter) for access in loads_in(roots) if counter in access.free]


def is_contiguous_along(roots: Sequence[Node], counter: Variable) -> bool:
    """Returns whether every access that moves with the counter goes on to the next element."""
    return all(stride == 1 for stride in strides_along(roots, counter))


def is_repeatable(nest: Nest) -> bool:
    """Returns whether visiting a point twice does no harm, which lets a last vector overlap the one before it."""
    written = {place.buffer.storage for place in nest.places}
    if any(load.buffer.storage in written for load in reads_of(nest)):
        return False
    for expression in walk(nest.roots):
        if isinstance(expression, Watch | Recorded):
            return False
        if isinstance(expression, Load) and is_sub_byte(expression.type):
            return False
    return True


def transposed_loads(nest: Nest, lane: Variable, across: Variable) -> list[Load]:
    """Returns the loads that are contiguous along the counter `across`, and far apart along the counter `lane`."""

    def is_transposed(load: Load) -> bool:
        if stride_of(load, across) != 1 or is_sub_byte(load.type):
            return False
        return stride_of(load, lane) not in (None, 0, 1, *SHUFFLED_STRIDES)

    return list(filter(is_transposed, loads_in([store.value for store in nest.stores])))
