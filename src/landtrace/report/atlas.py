"""Lays out all the ground that holds data on one picture of bounded size.

A whole scene is one panel. Sheets that lie far apart, and the tiles of a batch, are panels side
by side, so that empty ground takes no room and no time.
"""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from rasterio.windows import Window, union

from landtrace.report.content import MAX_VIEWS, PICTURE_PIXELS, View
from landtrace.scene.grid import Grid
from landtrace.scene.layer import blocks_touching

MAX_SIDE = 16_000
TILE = 1024
VIEWER_ASPECT = 1.5


@dataclass(frozen=True)
class Panel:
    """Connected `sheets` of a view, drawn on `grid` with its corner at `x`, `y` of the picture."""

    view: View
    grid: Grid
    sheets: Sequence[Grid]
    x: int = 0
    y: int = 0

    def locate(self, points: np.ndarray) -> np.ndarray:
        """Where points in the panel's CRS lie on the picture."""
        return self.grid.to_pixels(points, self.grid.crs) + np.array([self.x, self.y])

    def holds(self, points: np.ndarray) -> np.ndarray:
        """Which points in the panel's CRS are on it."""
        x, y = self.grid.to_pixels(points, self.grid.crs).T
        return (x >= 0) & (y >= 0) & (x <= self.grid.width) & (y <= self.grid.height)


@dataclass(frozen=True)
class Atlas:
    """Panels on a picture. `left_out` counts the smallest areas, for which there was no room."""

    panels: Sequence[Panel]
    width: int
    height: int
    left_out: int = 0

    def draw(self, read: Callable[[View, Grid], np.ndarray], blank: Sequence[int]) -> np.ndarray:
        """The picture, read tile by tile. `blank` is the pixel where there are no data."""
        picture = np.full((self.height, self.width, len(blank)), blank[0], np.uint8)
        for panel in self.panels:
            area = picture[panel.y :, panel.x :]
            windows = map(panel.grid.window_of, panel.sheets)
            for window in blocks_touching(windows, panel.grid, TILE):
                area[window.toslices()] = np.atleast_3d(read(panel.view, panel.grid.window(window)))
        return picture


def lay_out(views: Sequence[View]) -> Atlas:
    """The views' largest areas, shrunk by the smallest whole factor at which they fit."""
    panels = [panel for view in views for panel in _panels(view)]
    largest = sorted(range(len(panels)), key=lambda index: -_pixels(panels[index]))[:MAX_VIEWS]
    kept = [panels[index] for index in sorted(largest)]
    if 4 * sum(map(_pixels, kept)) < sum(map(_pixels, panels)):
        kept = list(map(_in_full, kept))  # Previews were shrunk to make room for all the areas.
    factor = max(1, math.ceil(math.sqrt(sum(map(_pixels, kept)) / PICTURE_PIXELS)))
    while True:
        atlas = _pack([replace(panel, grid=panel.grid.scaled(factor)) for panel in kept])
        sides = atlas.width, atlas.height
        if math.prod(sides) <= 1.3 * PICTURE_PIXELS and max(sides) <= MAX_SIDE:
            return replace(atlas, left_out=len(panels) - len(kept))
        factor += 1 + factor // 8


def upright(grid: Grid) -> Grid:
    """The grid north-up, in pixels that are about square on the ground. Degrees are not."""
    return grid.at_resolution(grid.resolution)


def _pixels(panel: Panel) -> int:
    return panel.grid.width * panel.grid.height


def _in_full(panel: Panel) -> Panel:
    view = replace(panel.view, preview=None, before_preview=None)
    grid = upright(view.image.grid)
    return Panel(view, grid.window(grid.clip(grid.window_of(panel.grid))), panel.sheets)


def _panels(view: View) -> list[Panel]:
    layer = view.preview or view.image
    grid = upright(layer.grid)
    windows = [grid.clip(grid.window_of(sheet)) for sheet in layer.footprints()]
    windows = [window for window in windows if window.width and window.height]
    return [
        Panel(view, grid.window(union(*group)), [grid.window(window) for window in group])
        for group in _neighbourhoods(windows or [Window(0, 0, grid.width, grid.height)], grid)
    ]


def _neighbourhoods(windows: Sequence[Window], grid: Grid) -> list[list[Window]]:
    """Groups of windows that lie within about a window's size of each other."""
    sides = [max(window.width, window.height) for window in windows]
    size = math.ceil(max(statistics.median(sides), max(sides) / 64))
    blocks = blocks_touching(windows, grid, size)
    cells = {(block.row_off // size, block.col_off // size) for block in blocks}
    group_of: dict[tuple[int, int], tuple[int, int]] = {}
    for first in sorted(cells):
        front = [first]
        while front:
            row, column = cell = front.pop()
            if cell in cells and cell not in group_of:
                group_of[cell] = first
                front += product(range(row - 1, row + 2), range(column - 1, column + 2))
    groups: dict[tuple[int, int], list[Window]] = {}
    for window in windows:
        cell = window.row_off // size, window.col_off // size
        groups.setdefault(group_of[cell], []).append(window)
    return list(groups.values())


def _pack(panels: Sequence[Panel]) -> Atlas:
    """The arrangement in rows that appears largest in the viewer."""
    side = math.sqrt(sum(map(_pixels, panels)))
    tries = (_rows(panels, side * width, math.ceil(side / 80)) for width in (1.1, 1.3, 1.5, 1.8))
    return min(tries, key=lambda atlas: max(atlas.width / VIEWER_ASPECT, atlas.height))


def _rows(panels: Sequence[Panel], limit: float, gap: int) -> Atlas:
    placed, x, y, bottom = [], 0, 0, 0
    for panel in sorted(panels, key=lambda panel: -panel.grid.height):
        if x and x + panel.grid.width > limit:
            x, y = 0, bottom + gap
        placed.append(replace(panel, x=x, y=y))
        x, bottom = x + panel.grid.width + gap, max(bottom, y + panel.grid.height)
    return Atlas(placed, max(panel.x + panel.grid.width for panel in placed), bottom)
