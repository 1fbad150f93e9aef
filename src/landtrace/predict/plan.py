"""Cuts a scene into blocks. The plan depends on the scene and the model, never on the threads.

A network with a limited view gets large windows, each with a margin that is thrown away. One that
sees its whole input gets windows of its training size, which overlap and fade into each other.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
from rasterio.windows import Window

from landtrace.model.card import ModelCard
from landtrace.scene.grid import Grid

# Each new shape of input costs as much as two megapixels, so sizes come in steps of this.
_SIZE_STEP = 256
# A network compiled for one shape is faster, which over this many pixels repays a compilation.
_ONE_SHAPE_FROM = 32e6
_ONE_SHAPE_GAIN = 1.15
_BLENDED_BLOCK = 1536
_FEWEST_BLENDED_BLOCKS = 16


class Span(NamedTuple):
    """A block along one axis: inputs of `size` at `starts`, answering for `low` up to `high`."""

    starts: tuple[int, ...]
    size: int
    low: int
    high: int

    @property
    def length(self) -> int:
        """The pixels that the inputs cover together."""
        return self.starts[-1] + self.size - self.starts[0]


class Block(NamedTuple):
    """The unit of work, in pixels of the working grid."""

    rows: Span
    columns: Span

    @property
    def extent(self) -> Window:
        """What the network reads. It may pass the grid's far edges."""
        rows, columns = self
        return Window(columns.starts[0], rows.starts[0], columns.length, rows.length)

    def answer(self, shrink: int = 1) -> Window:
        """What the block answers for, on the grid that is `shrink` times as coarse."""
        top, left = self.rows.low // shrink, self.columns.low // shrink
        bottom, right = math.ceil(self.rows.high / shrink), math.ceil(self.columns.high / shrink)
        return Window(left, top, right - left, bottom - top)


@dataclass(frozen=True)
class MarginAxis:
    """Equal inputs of at most `largest` along `length` pixels, with no margin past either end."""

    length: int
    card: ModelCard
    largest: int

    def spans(self) -> list[Span]:
        """The spans that tile the axis."""
        margin, inner = self._margin, max(self._padded - 2 * self._margin, 1)
        count = math.ceil(inner / max(self.largest - 2 * margin, _SIZE_STEP))
        step = _round_up(inner / count, self.card.stride)
        cuts = [0, *range(margin + step, self._padded - margin, step), self.length]
        size = min(step + 2 * margin, self._padded)
        return [self._span(low, high, size) for low, high in pairwise(cuts)]

    def narrowed(self, span: Span, low: int, high: int) -> Span:
        """The span, answering for no more than it must to cover `low` up to `high`."""
        low = max(span.low, low - low % self.card.stride)
        return self._span(low, min(span.high, _round_up(high, self.card.stride)), span.size)

    def _span(self, low: int, high: int, largest: int) -> Span:
        start, stop = max(low - self._margin, 0), min(high + self._margin, self._padded)
        size = min(_round_up(_round_up(stop - start, _SIZE_STEP), self.card.stride), largest)
        return Span((min(start, self._padded - size),), size, low, high)

    @property
    def _margin(self) -> int:
        return _round_up(self.card.margin, self.card.stride)

    @property
    def _padded(self) -> int:
        return _round_up(self.length, self.card.stride)


@dataclass(frozen=True)
class BlendedAxis:
    """Overlapping windows along `length` pixels, `group` of them to a span."""

    length: int
    card: ModelCard
    group: int = 1

    def starts(self) -> list[int]:
        """Where each window starts. The last ends at the edge."""
        card = self.card
        last = max(_round_up(self.length, card.stride) - card.window, 0)
        step = _round_up(card.window - 2 * card.margin, card.output_stride)
        return [*range(0, last, step), last]

    def spans(self) -> list[Span]:
        """The spans that cover the axis. Each answers for its own windows' share of the blend."""
        starts = self.starts()
        return [self._span(starts[i : i + self.group]) for i in range(0, len(starts), self.group)]

    def narrowed(self, span: Span, low: int, high: int) -> Span:
        """The span without the windows that miss `low` up to `high`."""
        return self._span([start for start in span.starts if low - span.size < start < high])

    def weights(self, start: int) -> np.ndarray:
        """A window's share of each of its outputs. The shares of all windows add up to one."""
        stride, starts = self.card.output_stride, self.starts()
        size = self.card.window // stride
        from_edge = np.minimum(np.arange(size), np.arange(size)[::-1]) + 0.5
        # Squared, so that the pixels at a window's edge, which lack context, count for little.
        ramp = np.minimum(from_edge / max(2 * self.card.margin / stride, 0.5), 1) ** 2
        total = np.zeros(3 * size)
        near = slice(
            bisect_right(starts, start - size * stride), bisect_left(starts, start + size * stride)
        )
        for other in starts[near]:
            offset = size + (other - start) // stride
            total[offset : offset + size] += ramp
        return (ramp / total[size : 2 * size]).astype(np.float32)

    def _span(self, starts: list[int]) -> Span:
        size = self.card.window
        return Span(tuple(starts), size, starts[0], min(starts[-1] + size, self.length))


def plan_blocks(
    grid: Grid, occupied: Iterable[Window], card: ModelCard, largest: int
) -> list[Block]:
    """The blocks that cover the occupied windows, in order, each cut down to what it needs."""
    down, across = _axes(grid, card, largest)
    rows, columns = down.spans(), across.spans()
    needed: dict[tuple[int, int], tuple[int, int, int, int]] = {}
    for window in occupied:
        (top, bottom), (left, right) = window.toranges()
        for key in product(_touching(rows, top, bottom), _touching(columns, left, right)):
            t, b, l, r = needed.get(key, (top, bottom, left, right))  # noqa: E741
            needed[key] = min(t, top), max(b, bottom), min(l, left), max(r, right)
    return [
        Block(down.narrowed(rows[row], *box[:2]), across.narrowed(columns[column], *box[2:]))
        for (row, column), box in needed.items()
    ]


def in_one_shape(blocks: list[Block], grid: Grid, card: ModelCard) -> list[Block] | None:
    """The blocks, all as large as the largest; None unless they would run faster so."""
    pixels = sum(rows.size * columns.size for rows, columns in blocks)
    if card.blend or pixels < _ONE_SHAPE_FROM:
        return None
    shape = [max(span.size for span in spans) for spans in zip(*blocks, strict=True)]
    if len(blocks) * math.prod(shape) > _ONE_SHAPE_GAIN * pixels:
        return None

    def widened(span: Span, size: int, length: int) -> Span:
        start = min(span.starts[0], _round_up(length, card.stride) - size)
        return span._replace(starts=(start,), size=size)

    return [Block(*map(widened, block, shape, grid.shape, strict=True)) for block in blocks]


def _axes(grid: Grid, card: ModelCard, largest: int) -> list[MarginAxis] | list[BlendedAxis]:
    if not card.blend:
        return [MarginAxis(length, card, largest) for length in grid.shape]
    windows = math.prod(len(BlendedAxis(length, card).starts()) for length in grid.shape)
    # A small scene is still cut into enough blocks to keep every thread busy.
    group = min(
        math.isqrt(windows // _FEWEST_BLENDED_BLOCKS), min(_BLENDED_BLOCK, largest) // card.window
    )
    return [BlendedAxis(length, card, max(group, 1)) for length in grid.shape]


def _touching(spans: list[Span], low: int, high: int) -> range:
    first = bisect_right(spans, low, key=lambda span: span.high)
    return range(first, bisect_left(spans, high, key=lambda span: span.low))


def _round_up(value: float, step: int) -> int:
    return math.ceil(value / step) * step
