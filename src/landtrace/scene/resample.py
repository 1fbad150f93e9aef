"""The one resampler: pixels on one grid, read on another.

Only valid pixels are averaged, and a pixel's value does not depend on the window it is read in
(but for rounding). A shrunk pixel is valid if any pixel that it draws on is.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from affine import Affine
from rasterio.windows import Window

from landtrace.scene.crs import same_crs
from landtrace.scene.grid import TOLERANCE, Grid
from landtrace.scene.kernels import flipped, remap, resize, transposed
from landtrace.scene.layer import Patch

# A read of more source pixels than this is done in halves.
_MOST_PIXELS = 4 * 2**20
# OpenCV takes no longer side.
_LONGEST_SIDE = 30_000
# Between two CRS, every so many pixels are projected and the rest are interpolated.
_LATTICE_STEP = 32


def resample(
    read_window: Callable[[Window], Patch],
    source: Grid,
    target: Grid,
    nearest: bool = False,
    *,
    empty: Callable[[tuple[int, int]], Patch] | None = None,
    holds: Callable[[Window], bool] | None = None,
) -> Patch:
    """Pixels of `source` on `target`, in the same type: averaged, or picked if `nearest`.

    `read_window` is only asked for windows inside `source`. To spare reads, `empty` may make a
    blank patch of a given shape, and `holds` may say whether a window has any data.
    """

    def blank(shape: tuple[int, int]) -> Patch:
        values = read_window(Window(0, 0, 1, 1)).values
        return Patch.empty(shape, values.shape[2], values.dtype)

    shrink = (1, 1) if nearest else tuple(max(1, int(s + 0.05)) for s in steps(source, target))
    return _Resampler(read_window, source, nearest, empty or blank, holds, shrink).read(target)


def steps(source: Grid, target: Grid) -> tuple[float, float]:
    """How many columns and how many rows of `source` one pixel of `target` spans."""
    if (matrix := pixel_map(target, source)) is not None:
        return 1 / math.hypot(matrix.a, matrix.d), 1 / math.hypot(matrix.b, matrix.e)
    middle = np.array([[source.width / 2, source.height / 2]]) + np.array([[0, 0], [1, 0], [0, 1]])
    pixels = target.to_pixels(source.to_world(middle), source.crs)
    if not np.isfinite(pixels).all():
        return 1.0, 1.0
    across, down = 1 / np.hypot(*(pixels[1:] - pixels[0]).T).clip(1e-9)
    return float(across), float(down)


def pixel_map(source: Grid, target: Grid) -> Affine | None:
    """The transform from pixels of `target` to those of `source`; None between two CRS."""
    if source.georeferenced and target.georeferenced and not same_crs(source.crs, target.crs):
        return None
    return ~source.transform @ target.transform


class _Span(NamedTuple):
    """Along one axis, a run of target pixels whose ends fall on the edges of source pixels."""

    start: int
    size: int
    source_start: int
    source_size: int


@dataclass(frozen=True)
class _Resampler:
    read_window: Callable[[Window], Patch]
    source: Grid
    nearest: bool
    empty: Callable[[tuple[int, int]], Patch]
    holds: Callable[[Window], bool] | None
    shrink: tuple[int, ...]

    def read(self, target: Grid) -> Patch:
        needed = self.source.clip(self.source.window_of(target))
        if not (needed.width and needed.height) or (self.holds and not self.holds(needed)):
            return self.empty(target.shape)
        matrix = pixel_map(self.source, target)
        if matrix is not None:
            covered = target.clip(target.window_of(self.source))
            if not (covered.width and covered.height):
                return self.empty(target.shape)
            if (covered.height, covered.width) != target.shape:
                return self._assemble(target, [covered])
        is_copy = matrix is not None and abs(abs(matrix.determinant) - 1) < 1e-6
        too_long = max(needed.width, needed.height, *target.shape) > _LONGEST_SIDE
        too_large = needed.width * needed.height > _MOST_PIXELS * (4 if is_copy else 1)
        if (too_long or too_large) and target.shape != (1, 1):
            return self._assemble(target, _halves(target))
        if matrix is not None and _is_upright(matrix, target):
            return self._upright(target, matrix)
        return self._warped(target, matrix)

    def _assemble(self, target: Grid, windows: list[Window]) -> Patch:
        whole = self.empty(target.shape)
        for window in windows:
            where = window.toslices()
            whole.values[where], whole.valid[where] = self.read(target.window(window))
        return whole

    def _upright(self, target: Grid, matrix: Affine) -> Patch:
        """Read a grid whose axes lie along the source's, in either order and direction."""
        if abs(matrix.a) < abs(matrix.b):
            swapped = target.transform @ Affine(0, 1, 0, 1, 0, 0)
            turned = replace(target, transform=swapped, width=target.height, height=target.width)
            return transposed(self.read(turned))
        if matrix.a < 0 or matrix.e < 0:
            x, y = (-1 if step < 0 else 1 for step in (matrix.a, matrix.e))
            flip = Affine(x, 0, target.width * (x < 0), 0, y, target.height * (y < 0))
            patch = self.read(replace(target, transform=target.transform @ flip))
            return flipped(patch, x < 0, y < 0)
        across = _whole_span(matrix.c, matrix.a, target.width)
        down = _whole_span(matrix.f, matrix.e, target.height)
        if across and down:
            window = Window(
                across.source_start, down.source_start, across.source_size, down.source_size
            )
            if (window.width, window.height) == (across.size, down.size):
                return self._padded(window)
            if not self.nearest:
                patch = resize(self._padded(window), (down.size, across.size))
                where = Window(-across.start, -down.start, target.width, target.height).toslices()
                return Patch(*(np.ascontiguousarray(a[where]) for a in patch))
        if not self.nearest:
            return self._warped(target, matrix)
        columns = matrix.c + matrix.a * (np.arange(target.width) + 0.5)
        rows = matrix.f + matrix.e * (np.arange(target.height) + 0.5)
        return self._picked(columns[None, :], rows[:, None])

    def _warped(self, target: Grid, matrix: Affine | None) -> Patch:
        """Read any grid: shrink by a whole factor, then interpolate."""
        lattice = _lattice(self.source, target, matrix)
        known = np.isfinite(lattice).all(axis=2)
        if not known.any():
            return self.empty(target.shape)
        lattice[~known] = -1e9
        if self.nearest:
            return self._picked(*_interpolated(lattice, target, np.float64))
        coarse = self.source.scaled(*self.shrink)
        lattice /= self.shrink
        low = np.floor(lattice[known].min(axis=0)).astype(int) - 1
        size = np.ceil(lattice[known].max(axis=0)).astype(int) + 1 - low
        window = coarse.clip(Window(*low.tolist(), *size.tolist()))
        if not (window.width and window.height):
            return self.empty(target.shape)
        fine = Window(*(np.array(window.flatten()) * (self.shrink * 2)).tolist())
        patch = resize(self._padded(fine), (window.height, window.width))
        lattice -= (window.col_off + 0.5, window.row_off + 0.5)
        return remap(patch, *_interpolated(lattice, target, np.float32))

    def _picked(self, x: np.ndarray, y: np.ndarray) -> Patch:
        """The source pixels under the given coordinates, which broadcast to the result's shape."""
        # The nudge settles a point on an edge the same way in every window.
        columns, rows = (np.floor(a + TOLERANCE).astype(np.intp) for a in (x, y))
        inside_x = (columns >= 0) & (columns < self.source.width)
        inside_y = (rows >= 0) & (rows < self.source.height)
        inside = inside_x & inside_y
        if not inside.any():
            return self.empty(inside.shape)
        left, right = int(columns[inside_x].min()), int(columns[inside_x].max())
        top, bottom = int(rows[inside_y].min()), int(rows[inside_y].max())
        patch = self.read_window(Window(left, top, right - left + 1, bottom - top + 1))
        columns, rows = columns.clip(left, right) - left, rows.clip(top, bottom) - top
        if columns.shape[0] == 1 and rows.shape[1] == 1:
            values, valid = (a.take(rows[:, 0], axis=0).take(columns[0], axis=1) for a in patch)
        else:
            values, valid = (a[rows, columns] for a in patch)
        values[~inside] = 0
        return Patch(values, valid & inside)

    def _padded(self, window: Window) -> Patch:
        """Read a window, repeating the source's last pixels where it reaches outside."""
        inside = self.source.clip(window)
        patch = self.read_window(inside)
        if (inside.width, inside.height) == (window.width, window.height):
            return patch
        top, left = inside.row_off - window.row_off, inside.col_off - window.col_off
        pad = (top, window.height - inside.height - top), (left, window.width - inside.width - left)
        return Patch(np.pad(patch.values, (*pad, (0, 0)), "edge"), np.pad(patch.valid, pad, "edge"))


def _halves(grid: Grid) -> list[Window]:
    """Two windows that make up the grid, cut across its longer side."""
    height, width = grid.shape
    if height >= width:
        return [Window(0, 0, width, height // 2), Window(0, height // 2, width, -(-height // 2))]
    return [Window(0, 0, width // 2, height), Window(width // 2, 0, -(-width // 2), height)]


def _is_upright(matrix: Affine, target: Grid) -> bool:
    """Whether the target's axes stay on the source's all the way across it."""
    stray = min(max(abs(matrix.b), abs(matrix.d)), max(abs(matrix.a), abs(matrix.e)))
    return stray * max(target.shape) < TOLERANCE


def _whole_span(offset: float, step: float, size: int) -> _Span | None:
    """The span around `size` pixels of `step` from `offset`, if their edges meet the source's."""
    ratio = Fraction(step).limit_denominator(32)
    period = ratio.denominator
    if not ratio or abs(ratio - step) * size > TOLERANCE or (period > 1 and ratio.numerator > 64):
        return None
    # Interpolation looks one source pixel beyond each end.
    reach = 0 if period == 1 else math.ceil(1 / step)
    for start in range(-reach, -reach - period, -1):
        edge = offset + start * step
        if abs(edge - round(edge)) < TOLERANCE:
            periods = math.ceil((size + reach - start) / period)
            return _Span(start, periods * period, round(edge), periods * ratio.numerator)
    return None


def _lattice(source: Grid, target: Grid, matrix: Affine | None) -> np.ndarray:
    """Source coordinates of evenly spaced points from the target's first pixel to its last."""
    x, y = (
        np.linspace(0.5, size - 0.5, 2 + (size // _LATTICE_STEP if matrix is None else 0))
        for size in (target.width, target.height)
    )
    points = np.stack(np.meshgrid(x, y), axis=-1)
    pixels = source.to_pixels(target.to_world(points.reshape(-1, 2)), target.crs)
    return pixels.reshape(points.shape)


def _interpolated(lattice: np.ndarray, target: Grid, dtype: type) -> list[np.ndarray]:
    """The lattice's two coordinates at every pixel of the target."""

    def weights(knots: int, size: int) -> np.ndarray:
        distance = np.linspace(0, knots - 1, size)[:, None] - np.arange(knots)
        return (1 - np.abs(distance)).clip(0)

    down, across = weights(lattice.shape[0], target.height), weights(lattice.shape[1], target.width)
    return [(down @ lattice[..., axis]).astype(dtype) @ across.T.astype(dtype) for axis in (0, 1)]
