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
    def empty(cls, shape: tuple[int, int], channels: int, dtype: DTypeLike) -> "Patch":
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
