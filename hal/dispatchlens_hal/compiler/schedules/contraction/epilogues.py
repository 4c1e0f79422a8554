"""What a nest does with the sums of its contraction."""

from dispatchlens_analyses.kernels.elements import cast
from dispatchlens_analyses.kernels.ir import Nest
from dispatchlens_analyses.symbolic.building import build
from dispatchlens_analyses.symbolic.nodes import Constant, Node, variable
from dispatchlens_grammar.values.types import is_float
from dispatchlens_hal.compiler.nests import with_replaced
from dispatchlens_hal.compiler.schedules.contraction.blocks import Point
from dispatchlens_hal.compiler.schedules.contraction.matching import Contraction


def epilogue_at(contraction: Contraction, point: Point, sum_of_products: Node) -> Nest:
    """Returns the nest at a point, with a sum that started from zero in place of its fold."""
    kind = contraction.accumulator_type
    # The sum goes in last, so that substituting the point does not reach into it.
    placeholder = variable(kind=kind)
    (initial,) = contraction.result.loop.initial
    value: Node = placeholder
    if not isinstance(initial, Constant) or initial.value != 0:
        value = build("addf" if is_float(kind) else "addi", kind, cast(initial, kind), placeholder)
    nest = with_replaced(contraction.nest, [(contraction.result, cast(value, contraction.result.type))])
    return nest.substituted(point | {placeholder: sum_of_products})
