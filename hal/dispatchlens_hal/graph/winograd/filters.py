"""What a convolution keeps of its weights. It is made from them alone, and so only once for a loaded module."""

import math

from dispatchlens_analyses.kernels.ir import Buffer, Loop, Nest, Store, counters_for
from dispatchlens_analyses.symbolic.nodes import Index, Node, minimum, variable
from dispatchlens_hal.graph.winograd import transforms, trust
from dispatchlens_hal.graph.winograd.matching import POINTS, WINDOW, Convolution


class Filters:
    """The filters in panels of `width`. Lanes past the last filter repeat it."""

    def __init__(self, convolution: Convolution, width: int) -> None:
        self._convolution = convolution
        self._width = width
        self.panel_count = math.ceil(convolution.filters / width)
        self.points = Buffer("f32", (self.panel_count, POINTS, convolution.channels, width))
        self.scales = Buffer("f32", (self.panel_count, width))
        # For the results that are summed directly. The points cannot give the taps back exactly.
        self.taps = Buffer("f32", (self.panel_count * width, WINDOW, WINDOW, convolution.channels))

    def filling(self) -> Loop:
        panel = variable(self.panel_count)
        side_by_side = Buffer("f32", (WINDOW, WINDOW, self._convolution.channels, self._width))
        body = [
            self._copying(panel),
            self._transposing(panel, side_by_side),
            self._measuring(panel, side_by_side),
            self._transforming(panel, side_by_side),
        ]
        return Loop(panel, self.panel_count, [*body], is_parallel=True)

    def _copying(self, panel: Index) -> Nest:
        convolution = self._convolution
        extents = [self._width, WINDOW, WINDOW, convolution.channels]
        lane, *taps, channel = counters = counters_for(extents)
        number = panel * self._width + lane
        source = number if convolution.filters % self._width == 0 else minimum(number, convolution.filters - 1)
        store = Store(self.taps.load([number, *taps, channel]), convolution.tap(source, taps, channel))
        return Nest(counters, extents, [store])

    def _transposing(self, panel: Index, side_by_side: Buffer) -> Nest:
        *step, lane = counters = counters_for(side_by_side.shape)
        store = Store(side_by_side.load(counters), self.taps.load([panel * self._width + lane, *step]))
        return Nest(counters, side_by_side.shape, [store])

    def _measuring(self, panel: Index, side_by_side: Buffer) -> Nest:
        lane = variable(self._width)

        def taps_at(channel: Index) -> list[Node]:
            return [side_by_side.load([y, x, channel, lane]) for y in range(WINDOW) for x in range(WINDOW)]

        scale = trust.filter_scale(self._convolution.channels, taps_at)
        return Nest([lane], [self._width], [Store(self.scales.load([panel, lane]), scale)])

    def _transforming(self, panel: Index, side_by_side: Buffer) -> Nest:
        extents = side_by_side.shape[2:]
        counters = counters_for(extents)
        taps = [[side_by_side.load([y, x, *counters]) for x in range(WINDOW)] for y in range(WINDOW)]
        places = (self.points.load([panel, point, *counters]) for point in range(POINTS))
        return Nest(counters, extents, list(map(Store, places, transforms.of_filter(taps))))
