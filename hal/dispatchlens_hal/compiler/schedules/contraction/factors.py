"""What the micro-kernel multiplies: A and B in the accumulator's type, or two elements of 16 bits to a lane."""

from dataclasses import dataclass, replace

from dispatchlens_analyses.kernels.elements import cast
from dispatchlens_analyses.kernels.ir import Load
from dispatchlens_analyses.symbolic.building import build, compare, select, substitute
from dispatchlens_analyses.symbolic.intervals import Interval
from dispatchlens_analyses.symbolic.nodes import Index, Node, Variable, bounds, minimum, plain
from dispatchlens_grammar.values.types import storage_bits
from dispatchlens_hal.compiler.nests import stride_of
from dispatchlens_hal.compiler.schedules.contraction.matching import Contraction, nominal_size
from dispatchlens_hal.compiler.words import ZERO, joined, word_constant

_PAIR = 2
_HALF_WORD_BITS = 16
_SIGNED_HALF_WORD = Interval(-32767, 32767)  # Without -32768, two of whose squares overflow a lane.
_EXTENSIONS = ("extsi", "extui", "extf", "convertf")


@dataclass(frozen=True)
class Factors:
    """The operands of the micro-kernel, in which the counter `grouped` counts whole lanes."""

    a: Node
    b: Node
    grouped: Variable


def factors_of(contraction: Contraction, products_per_lane: int) -> Factors | None:
    """Returns the operands with this many elements in each lane, or None if they do not fit."""
    a, b = (cast(factor, contraction.accumulator_type) for factor in (contraction.a, contraction.b))
    grouped = max(contraction.depth, key=lambda counter: nominal_size(contraction.extents[counter]))
    if products_per_lane == 1:
        return Factors(a, b, grouped)
    if products_per_lane != _PAIR or not (_fits_half_a_word(a) and _fits_half_a_word(b)):
        return None
    length = contraction.extents[grouped]
    a, b = (_loaded_pair(factor, grouped, length) or _assembled_pair(factor, grouped, length) for factor in (a, b))
    return Factors(a, b, grouped)


def _fits_half_a_word(factor: Node) -> bool:
    if factor.type == "f32":
        return _before_extension(factor).type == "bf16"
    return factor.type == "i32" and _SIGNED_HALF_WORD.contains(bounds(factor))


def _before_extension(value: Node) -> Node:
    is_widened = value.op in _EXTENSIONS and storage_bits(value.args[0].type) < storage_bits(value.type)
    return _before_extension(value.args[0]) if is_widened else value


def _loaded_pair(factor: Node, counter: Variable, length: Index) -> Node | None:
    """Returns one load of a word, if the neighbours along a loop lie side by side in a binding already."""
    load = _before_extension(factor)
    if not isinstance(load, Load) or load.buffer.binding is None or storage_bits(load.type) != _HALF_WORD_BITS:
        return None
    (row_start,) = substitute(load.args, {counter: 0})
    if stride_of(load, counter) != 1 or length % _PAIR != 0 or plain(row_start) % _PAIR != 0:
        return None
    words = replace(load.buffer, element="i32", shape=(load.buffer.shape[0] // _PAIR,))
    return words.load([plain(row_start) // _PAIR + counter])


def _assembled_pair(factor: Node, counter: Variable, length: Index) -> Node:
    """Returns a word made of one load for each neighbour. One past the end of the loop is 0."""
    if factor.type == "f32":  # A bf16 is the upper half of an f32.
        factor = build("shrui", "i32", build("bitcast", "i32", factor), word_constant(_HALF_WORD_BITS))
    (first,) = substitute([factor], {counter: counter * _PAIR})
    step = counter * _PAIR + 1
    if length % _PAIR == 0:
        return joined([first, *substitute([factor], {counter: step})])
    (clamped,) = substitute([factor], {counter: minimum(step, length - 1)})
    return joined([first, select(compare("slt", step, length), clamped, ZERO)])
