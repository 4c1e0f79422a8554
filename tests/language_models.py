"""Generates decoders in the style of Llama as input programs, with any count of tokens and their weights as parameters."""

from typing import NamedTuple


class Shape(NamedTuple):
    layers: int
    heads: int
    head_size: int
    inner: int
    vocabulary: int
    element: str = "f32"

    @property
    def hidden(self):
        return self.heads * self.head_size


TINY = Shape(layers=3, heads=2, head_size=32, inner=128, vocabulary=96)
LLAMA_70B = Shape(layers=80, heads=64, head_size=128, inner=28672, vocabulary=128256, element="f16")


class Value(NamedTuple):
    name: str
    axes: str
    """A letter for each dimension, as in `einsum`."""


_PRODUCT = ("%p = arith.mulf %x0, %x1", "%y = arith.addf %p, %sum")
_GATING = (
    "%one = arith.constant 1.0",
    "%negated = arith.negf %x0",
    "%power = math.exp %negated",
    "%divisor = arith.addf %power, %one",
    "%gate = arith.divf %x0, %divisor",
    "%y = arith.mulf %gate, %x1",
)


class Decoder:
    """The axes are tokens `t` and `s`, heads `h` of size `d`, hidden features `e`, inner ones `f`, and words `v`."""

    def __init__(self, shape):
        self._shape = shape
        self._sizes = {"t": "?", "s": "?", "h": shape.heads, "d": shape.head_size}
        self._sizes |= {"e": shape.hidden, "f": shape.inner, "v": shape.vocabulary}
        self._globals = []
        self._ops = []
        self.weights = {}  # The shape of each parameter, by its key.

        x = Value("%x", "te")
        for layer in range(shape.layers):
            x = self._layer(x, f"model.layers.{layer}")
        logits = self._linear(self._norm(x, "model.norm"), "lm_head", "ve", "tv")
        self.text = "\n".join(
            [
                *self._globals,
                f"util.func public @main(%x: {self._type('te')}) -> {self._type('tv')} {{",
                "%first = arith.constant 0 : index",
                f"%tokens = tensor.dim %x, %first : {self._type('te')}",
                f"%zero = arith.constant 0.0 : {shape.element}",
                *self._ops,
                f"util.return {logits.name} : {self._type('tv')}",
                "}",
            ]
        )

    def _layer(self, x, name):
        normed = self._norm(x, f"{name}.input_layernorm")
        q, k, v = (self._linear(normed, f"{name}.self_attn.{part}_proj", "hde", "htd") for part in "qkv")
        shares = self._softmax(self._generic([q, k._replace(axes="hsd")], "hts", _PRODUCT))
        mixed = self._generic([shares, v._replace(axes="hsd")], "thd", _PRODUCT)
        x = self._add(x, self._linear(mixed, f"{name}.self_attn.o_proj", "ehd", "te"))

        normed = self._norm(x, f"{name}.post_attention_layernorm")
        gate, up = (self._linear(normed, f"{name}.mlp.{part}_proj", "fe", "tf") for part in ("gate", "up"))
        return self._add(x, self._linear(self._generic([gate, up], "tf", _GATING), f"{name}.mlp.down_proj", "ef", "te"))

    def _add(self, left, right):
        return self._generic([left, right], left.axes, ["%y = arith.addf %x0, %x1"])

    def _linear(self, x, name, weight_axes, axes):
        return self._generic([x, self._weight(name, weight_axes)], axes, _PRODUCT)

    def _norm(self, x, name):
        squares = self._generic([x, x], "t", _PRODUCT)
        scaling = (
            f"%count = arith.constant {self._shape.hidden}.0",
            "%mean = arith.divf %x1, %count",
            "%factor = math.rsqrt %mean",
            "%scaled = arith.mulf %x0, %factor",
            "%y = arith.mulf %scaled, %x2",
        )
        return self._generic([x, squares, self._weight(name, "e")], "te", scaling)

    def _softmax(self, scores):
        kind = self._type(scores.axes)
        empty = self._empty(scores.axes)
        return self._emit(
            f"linalg.softmax dimension(2) ins({scores.name} : {kind}) outs({empty} : {kind}) -> {kind}", scores.axes
        )

    def _weight(self, name, axes):
        key = f"{name}.weight"
        self.weights[key] = tuple(self._sizes[axis] for axis in axes)
        self._globals.append(
            f'util.global private @{key} = #flow.parameter.named<"model"::"{key}"> : {self._type(axes)}'
        )
        return self._emit(f"util.global.load @{key} : {self._type(axes)}", axes)

    def _generic(self, operands, axes, body):
        """Axes that the result lacks are summed over. The body reads `%x0`, ... and `%sum`, and defines `%y`."""
        element = self._shape.element
        kind = self._type(axes)
        loops = list(dict.fromkeys(axes + "".join(operand.axes for operand in operands)))
        start = self._empty(axes)
        if len(loops) > len(axes):
            start = self._emit(f"linalg.fill ins(%zero : {element}) outs({start} : {kind}) -> {kind}", axes).name
        indexed = [*(operand.axes for operand in operands), axes]
        maps = ", ".join(f"affine_map<({', '.join(loops)}) -> ({', '.join(used)})>" for used in indexed)
        iterators = ", ".join('"parallel"' if axis in axes else '"reduction"' for axis in loops)
        names = ", ".join(operand.name for operand in operands)
        kinds = ", ".join(self._type(operand.axes) for operand in operands)
        arguments = "".join(f"%x{number}: {element}, " for number in range(len(operands)))
        lines = [
            f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{iterators}]}} ins({names} : {kinds}) outs({start} : {kind}) {{",
            f"^bb0({arguments}%sum: {element}):",
            *(f"  {op} : {element}" for op in (*body, "linalg.yield %y")),
            f"}} -> {kind}",
        ]
        return self._emit("\n".join(lines), axes)

    def _empty(self, axes):
        sizes = ", ".join("%tokens" for axis in axes if self._sizes[axis] == "?")
        return self._emit(f"tensor.empty({sizes}) : {self._type(axes)}", axes).name

    def _emit(self, op, axes):
        value = Value(f"%v{len(self._ops)}", axes)
        self._ops.append(f"{value.name} = {op}")
        return value

    def _type(self, axes):
        return f"tensor<{''.join(f'{self._sizes[axis]}x' for axis in axes)}{self._shape.element}>"
