"""A grid of pixels and its place on the ground."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from affine import Affine
from rasterio.coords import BoundingBox
from rasterio.crs import CRS
from rasterio.windows import Window

from landtrace.scene.crs import ground_frame, same_crs, transform_points

# Coordinates this close to a pixel's edge, in pixels, are on it.
TOLERANCE = 1e-3


@dataclass(frozen=True)
class Grid:
    """Pixels placed by `transform`. With no `crs`, `declared_pixel_size` gives their metres."""

    transform: Affine
    width: int
    height: int
    crs: CRS | None = None
    declared_pixel_size: float | None = None

    @property
    def georeferenced(self) -> bool:
        """Whether the grid has a known place on the ground."""
        return self.crs is not None

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns."""
        return self.height, self.width

    @property
    def bounds(self) -> BoundingBox:
        """The smallest box around the grid in its own CRS, however the grid is turned."""
        corners = self.outline()
        return BoundingBox(*corners.min(axis=0).tolist(), *corners.max(axis=0).tolist())

    @cached_property
    def pixel_size(self) -> tuple[float, float] | None:
        """True ground metres across and down the middle pixel, or None if unknown."""
        if self.crs is None:
            size = self.declared_pixel_size
            return None if size is None else (size, size)
        middle = self.to_world(np.array([[self.width / 2, self.height / 2]]))
        across, down = np.hypot(*(ground_frame(middle, self.crs)[0] @ linear(self.transform)))
        return float(across), float(down)

    @property
    def resolution(self) -> float | None:
        """The side, in ground metres, of a square as large as the middle pixel; None if unknown."""
        return self.pixel_size and math.sqrt(self.pixel_size[0] * self.pixel_size[1])

    def ground_frame(self, points: np.ndarray) -> np.ndarray:
        """For (N, 2) points in the CRS, (N, 2, 2) matrices that turn a step into ground metres.

        If the size of a pixel is unknown, it counts as one metre.
        """
        if self.crs is not None:
            return ground_frame(points, self.crs)
        metres = (self.declared_pixel_size or 1.0) / math.sqrt(abs(self.transform.determinant))
        return np.tile(np.eye(2) * metres, (len(points), 1, 1))

    def ground_area(self, points: np.ndarray) -> np.ndarray:
        """True square metres per square unit of the CRS at (N, 2) points."""
        frame = self.ground_frame(points)
        return np.abs(frame[:, 0, 0] * frame[:, 1, 1] - frame[:, 0, 1] * frame[:, 1, 0])

    def to_world(self, pixels: np.ndarray) -> np.ndarray:
        """(N, 2) columns and rows as coordinates in the CRS. (0, 0) is the first pixel's corner."""
        return pixels @ linear(self.transform).T + (self.transform.c, self.transform.f)

    def to_pixels(self, points: np.ndarray, crs: CRS | None) -> np.ndarray:
        """(N, 2) points in `crs` as columns and rows; not finite for those with no place here."""
        points = transform_points(points, crs, self.crs)
        with np.errstate(invalid="ignore"):
            return (points - (self.transform.c, self.transform.f)) @ linear(~self.transform).T

    def outline(self, steps: int = 1) -> np.ndarray:
        """Points around the grid's edge in its CRS, `steps` to a side."""
        up = np.arange(steps) / steps
        zero, one = np.zeros(steps), np.ones(steps)
        ring = np.column_stack([np.r_[up, one, 1 - up, zero], np.r_[zero, up, one, 1 - up]])
        return self.to_world(ring * (self.width, self.height))

    def window(self, window: Window) -> Grid:
        """The part of this grid in `window`, which may reach outside it."""
        transform = self.transform @ Affine.translation(window.col_off, window.row_off)
        return replace(
            self, transform=transform, width=int(window.width), height=int(window.height)
        )

    def padded(self, pixels: int) -> Grid:
        """This grid with `pixels` more on every side."""
        size = self.width + 2 * pixels, self.height + 2 * pixels
        return self.window(Window(-pixels, -pixels, *size))

    def scaled(self, factor: float, down: float | None = None) -> Grid:
        """The same ground and origin, in pixels `factor` times as wide (and `down` as high)."""
        down = down or factor
        size = self.declared_pixel_size
        return Grid(
            self.transform @ Affine.scale(factor, down),
            max(1, math.ceil(self.width / factor - 1e-6)),
            max(1, math.ceil(self.height / down - 1e-6)),
            self.crs,
            size and size * math.sqrt(factor * down),
        )

    def blocks(self, size: int) -> Iterator[Window]:
        """Squares of `size` that tile the grid, in row order, cut at its edges."""
        for row in range(0, self.height, size):
            for column in range(0, self.width, size):
                yield self.clip(Window(column, row, size, size))

    def clip(self, window: Window) -> Window:
        """The part of `window` that is inside the grid. It may have no width or height."""
        left = min(max(window.col_off, 0), self.width)
        top = min(max(window.row_off, 0), self.height)
        right = max(min(window.col_off + window.width, self.width), left)
        bottom = max(min(window.row_off + window.height, self.height), top)
        return Window(left, top, right - left, bottom - top)

    def window_of(self, other: Grid) -> Window:
        """The whole pixels of this grid around `other`, in any CRS. It may reach outside."""
        if same_crs(self.crs, other.crs):  # Asked for every read: four points are faster by hand.
            a, b, c, d, e, f = self.transform[:6]
            p, q, r, s, t, u = other.transform[:6]
            corners = ((0, 0), (other.width, 0), (0, other.height), (other.width, other.height))
            steps = [(p * x + q * y + r - c, s * x + t * y + u - f) for x, y in corners]
            area = a * e - b * d
            ring = [((e * x - b * y) / area, (a * y - d * x) / area) for x, y in steps]
        else:
            ring = self.to_pixels(other.outline(16), other.crs).tolist()
        ring = [(x, y) for x, y in ring if math.isfinite(x + y)]
        if not ring:
            return Window(0, 0, 0, 0)
        left, top = (math.floor(min(axis) + TOLERANCE) for axis in zip(*ring, strict=True))
        right, bottom = (math.ceil(max(axis) - TOLERANCE) for axis in zip(*ring, strict=True))
        return Window(left, top, max(right - left, 1), max(bottom - top, 1))

    def overlaps(self, other: Grid) -> bool:
        """Whether the two grids share any ground."""
        windows = self.clip(self.window_of(other)), other.clip(other.window_of(self))
        return all(window.width and window.height for window in windows)

    def north_up(self) -> Grid:
        """The same pixels, flipped and turned by right angles to lie nearest to north-up."""
        if self.crs is None:
            return self
        transform, width, height = self.transform, self.width, self.height
        if abs(transform.a * transform.e) < abs(transform.b * transform.d):
            transform, width, height = transform @ Affine(0, 1, 0, 1, 0, 0), height, width
        if transform.a < 0:
            transform = transform @ Affine(-1, 0, width, 0, 1, 0)
        if transform.e > 0:
            transform = transform @ Affine(1, 0, 0, 0, -1, height)
        return replace(self, transform=transform, width=width, height=height)

    def at_resolution(self, metres: float | None) -> Grid:
        """The working grid: north-up, with pixels within 12% of `metres` (None: as they are).

        The scale is a simple fraction, so 32 of the new pixels are a whole number of the old, and
        one picture gives the same pixels whatever its CRS.
        """
        grid = self.north_up()
        if metres is None or grid.pixel_size is None:
            return grid
        across, down = grid.pixel_size
        if math.isclose(across, down, rel_tol=0.05):
            across = down = math.sqrt(across * down)
        return grid.scaled(_simple_fraction(metres / across), _simple_fraction(metres / down))


def linear(transform: Affine) -> np.ndarray:
    """The 2 x 2 matrix of a transform, without its shift."""
    return np.array([[transform.a, transform.b], [transform.d, transform.e]])


def _simple_fraction(factor: float) -> float:
    """The nearest of ... 0.75, 0.875, 1, 1.25, 1.5, 1.75, 2, 2.5 ..., by ratio."""
    octave = 2.0 ** math.floor(math.log2(factor))
    rungs = (octave * quarters / 4 for quarters in range(4, 9))
    return min(rungs, key=lambda rung: abs(math.log(rung / factor)))
