"""What every source of pixels offers: a patch of values on any grid that is asked for."""

import hashlib
from collections.abc import Iterable
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike
from rasterio.windows import Window

from landtrace.scene.grid import Grid


class Patch(NamedTuple):
    """`values` as (rows, columns, channels), and `valid` as (rows, columns) of bool."""

    values: np.ndarray
    valid: np.ndarray

    @classmethod
    def empty(cls, shape: tuple[int, int], channels: int, dtype: DTypeLike) -> Patch:
        """A patch of zeros in which nothing is valid."""
        return cls(np.zeros((*shape, channels), dtype), np.zeros(shape, bool))


class Layer(Protocol):
    """Pixels on the ground. A layer can be pickled, and read by several threads at once."""

    @property
    def grid(self) -> Grid:
        """The layer's own pixels."""

    @property
    def paths(self) -> list[str]:
        """The files behind the layer."""

    @property
    def fingerprint(self) -> str:
        """Text that changes when the layer's files or settings do."""

    def read(self, grid: Grid) -> Patch:
        """The layer's values on any grid in any CRS; not valid where it has none."""

    def footprints(self) -> list[Grid]:
        """Where the layer may hold data: one grid for each sheet."""


def digest(*parts: object) -> str:
    """A short hash of the `repr` of the parts, for fingerprints."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def occupied(layer: Layer, grid: Grid, size: int) -> list[Window]:
    """The blocks of `grid` that the layer touches, in row order. Empty ground costs nothing."""
    return blocks_touching(map(grid.window_of, layer.footprints()), grid, size)


def blocks_touching(windows: Iterable[Window], grid: Grid, size: int) -> list[Window]:
    """The blocks of `grid` that share a pixel with any of the windows, in row order."""
    corners: set[tuple[int, int]] = set()
    for window in map(grid.clip, windows):
        if window.width and window.height:
            (top, bottom), (left, right) = window.toranges()
            columns = range(left - left % size, right, size)
            corners.update((r, c) for r in range(top - top % size, bottom, size) for c in columns)
    return [grid.clip(Window(column, row, size, size)) for row, column in sorted(corners)]


class WindowIndex:
    """Many windows of one grid, searched by overlap."""

    def __init__(self, windows: Iterable[Window]) -> None:
        boxes = np.array([window.flatten() for window in windows], np.int64).reshape(-1, 4).T
        self._left, self._top = boxes[:2].copy()
        self._right, self._bottom = boxes[:2] + boxes[2:]

    def touching(self, window: Window) -> list[int]:
        """The positions of the windows that share a pixel with `window`."""
        left, top, width, height = window.flatten()
        across = (self._left < left + width) & (self._right > left)
        return np.flatnonzero(across & (self._top < top + height) & (self._bottom > top)).tolist()


def shared_slices(a: Window, b: Window) -> tuple[tuple[slice, slice], tuple[slice, slice]]:
    """Where two windows overlap, as slices of an array of the first and of one of the second."""
    left, top = max(a.col_off, b.col_off), max(a.row_off, b.row_off)
    right = max(left, min(a.col_off + a.width, b.col_off + b.width))
    bottom = max(top, min(a.row_off + a.height, b.row_off + b.height))
    in_a, in_b = (
        np.s_[top - w.row_off : bottom - w.row_off, left - w.col_off : right - w.col_off]
        for w in (a, b)
    )
    return in_a, in_b
