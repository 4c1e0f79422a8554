"""Seeded ONNX networks of the layers that the graph fuses and lays out: convolutions, pads, norms and attention."""

import random
from typing import NamedTuple

import numpy as np

from tests.onnx_models import Fed, Graph


class Image(NamedTuple):
    """An NCHW value. Two images of one `scale` have the same height and width."""

    name: str
    channels: int
    scale: int


class Network(Graph):
    def __init__(self, seed, layers, dynamic=(), side=(9, 11), strides=(1, 1, 2)):
        super().__init__()
        self.strides = strides
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        channels = self.random.choice([3, 8, 12])
        pixels = Fed(self.numbers.standard_normal((2, channels, *side)).astype(np.float32), dynamic)
        self.images = [Image(self.add("Neg", pixels), channels, 0)]
        for layer in layers:
            self.images.append(layer(self, self.images[-1]))
        self.node("result", "Abs", self.images[-1].name)

    def add(self, op, *operands, **attributes):
        return self.node(f"{op} {len(self.proto.node)}", op, *operands, is_inner=True, **attributes)

    def weights(self, *shape, fan_in=1):
        return (self.numbers.standard_normal(shape) / np.sqrt(fan_in)).astype(np.float32)

    def earlier(self, x, same_channels=False):
        fitting = [
            each for each in self.images if each.scale == x.scale and (each.channels == x.channels or not same_channels)
        ]
        return self.random.choice(fitting)

    def window(self, x, sizes):
        size, stride = self.random.choice(sizes), self.random.choice(self.strides)
        attributes = {"kernel_shape": [size] * 2, "pads": [size // 2] * 4, "strides": [stride] * 2}
        return size, attributes, x.scale + stride - 1

    def convolution(self, x):
        size, attributes, scale = self.window(x, [1, 1, 3])
        channels = self.random.choice([8, 12, 24])
        filters = self.weights(channels, x.channels, size, size, fan_in=x.channels * size * size)
        return Image(self.add("Conv", x.name, filters, self.weights(channels), **attributes), channels, scale)

    def scaled_mixing(self, x):
        mixed = self.add("Conv", x.name, self.weights(x.channels, x.channels, 1, 1, fan_in=x.channels))
        return x._replace(name=self.add("Tanh", self.add("Mul", mixed, np.float32([self.random.uniform(1, 2)]))))

    def depthwise(self, x):
        size, attributes, scale = self.window(x, [3, 5])
        filters = self.weights(x.channels, 1, size, size, fan_in=size * size)
        return x._replace(name=self.add("Conv", x.name, filters, group=x.channels, **attributes), scale=scale)

    def pooling(self, x):
        _, attributes, scale = self.window(x, [3])
        return x._replace(name=self.add("MaxPool", x.name, **attributes), scale=scale)

    def activation(self, x):
        return x._replace(name=self.add(self.random.choice(["Relu", "Sigmoid", "Tanh", "HardSwish"]), x.name))

    def residual(self, x):
        return x._replace(name=self.add("Add", x.name, self.earlier(x, same_channels=True).name))

    def concatenation(self, x):
        other = self.earlier(x)
        return x._replace(name=self.add("Concat", x.name, other.name, axis=1), channels=x.channels + other.channels)

    def channel_slice(self, x):
        start = x.channels // 3
        return x._replace(name=self.add("Slice", x.name, [start], [x.channels], [1]), channels=x.channels - start)

    def excitation(self, x):
        means = self.add("ReduceMean", x.name, [2, 3])
        gates = self.add("Sigmoid", self.add("Conv", means, self.weights(x.channels, x.channels, 1, 1)))
        return x._replace(name=self.add("Mul", x.name, gates))

    def channel_mlp(self, x):
        rows = self.add("Transpose", x.name, perm=[0, 2, 3, 1])
        rows = self.add("LayerNormalization", rows, self.weights(x.channels), self.weights(x.channels))
        hidden = self.add("Relu", self.add("MatMul", rows, self.weights(x.channels, 40, fan_in=x.channels)))
        rows = self.add("MatMul", hidden, self.weights(40, x.channels, fan_in=40))
        return x._replace(name=self.add("Transpose", rows, perm=[0, 3, 1, 2]))

    def whole_norm(self, x):
        centred = self.add("Sub", x.name, self.add("ReduceMean", x.name, [1, 2, 3]))
        variance = self.add("ReduceMean", self.add("Mul", centred, centred), [1, 2, 3])
        return x._replace(name=self.add("Div", centred, self.add("Sqrt", self.add("Add", variance, np.float32([1])))))

    def attention(self, x):
        """Each row of the image is a head, whose pixels attend to each other."""
        pixels = self.add("Transpose", x.name, perm=[0, 2, 3, 1])
        queries, keys = (self.add("MatMul", pixels, self.weights(x.channels, 8, fan_in=8 * x.channels)) for _ in "qk")
        scores = self.add("MatMul", queries, self.add("Transpose", keys, perm=[0, 1, 3, 2]))
        mixed = self.add("MatMul", self.add("Softmax", scores), pixels)
        return x._replace(name=self.add("Transpose", mixed, perm=[0, 3, 1, 2]))


LAYERS = [
    *[Network.convolution] * 3,
    *[Network.depthwise, Network.pooling, Network.activation, Network.residual, Network.concatenation],
    *[Network.channel_slice, Network.excitation, Network.channel_mlp, Network.whole_norm, Network.attention],
]


def generate(seed):
    """Returns a network with every kind of layer, in a seeded order. A third have static sizes only."""
    order = random.Random(seed)
    return Network(seed, order.sample(LAYERS, len(LAYERS)), dynamic=[(), (0,), (0, 2, 3)][seed % 3])
