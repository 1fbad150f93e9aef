"""Finds how far the ground in one image lies from the same ground in another, place by place."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from rasterio.windows import Window

from landtrace.scene.grid import Grid, linear
from landtrace.scene.layer import Layer, occupied

# Sizes are in pixels of the matching grid, which are about a metre and no less than two thirds.
WINDOW = 128
REACH = 46
AGREEMENT = 2.5
SUPPORT = 1200
# Windows are padded to this, or a step of 100 would wrap round to one of -28.
PADDED = 180
# Among many windows one matches by chance, so a lone peak moves a scene no further than this.
MODEST = 8
# Windows from one sample to the next, for a scene of up to so many squares of three windows.
_SPACINGS = {4: 1, 16: 2, 36: 3, math.inf: 4}

# Standard deviations by which a correlation peak stands out. Unrelated ground reaches 4.5.
LIKELY, SURE = 4.5, 5.2


@dataclass(frozen=True)
class Shift:
    """How far one input lay from the other, in ground metres: the median, and the largest.

    `matched` of the `tried` places gave a sure answer. With none, nothing was moved.
    """

    east_m: float = 0.0
    north_m: float = 0.0
    largest_m: float = 0.0
    matched: int = 0
    tried: int = 0

    @classmethod
    def of(cls, steps: np.ndarray, tried: int) -> Shift:
        """The summary of (N, 2) measured steps, in metres east and north."""
        if not len(steps):
            return cls(tried=tried)
        east, north = (round(float(value), 2) + 0.0 for value in np.median(steps, axis=0))
        return cls(east, north, round(float(np.hypot(*steps.T).max()), 2), len(steps), tried)

    def __str__(self) -> str:
        if not self.matched:
            return "no sure match, so nothing was moved"
        return (
            f"{self.east_m:+z.1f} m east, {self.north_m:+z.1f} m north, at most "
            f"{self.largest_m:.1f} m (matched in {self.matched} of {self.tried} places)"
        )


@dataclass(frozen=True)
class ShiftField:
    """Ground seen at `places` lies `steps` further on in the other image.

    Both are (N, 2) columns and rows of `grid`, sorted by row; `spacing` is their usual distance.
    """

    grid: Grid
    places: np.ndarray
    steps: np.ndarray
    spacing: int
    tried: int

    @property
    def metres(self) -> np.ndarray:
        """The steps in ground metres east and north (right and up, with no georeferencing)."""
        axes = linear(self.grid.transform) if self.grid.georeferenced else np.diag([1, -1])
        return self.steps * (self.grid.pixel_size or (1.0, 1.0)) @ (axes / np.hypot(*axes)).T

    def near(self, points: np.ndarray, distance: float) -> np.ndarray:
        """Indices of the places within `distance` of the box around the points."""
        low, high = points.min(axis=0) - distance, points.max(axis=0) + distance
        band = np.arange(*np.searchsorted(self.places[:, 1], (low[1], high[1])))
        return band[(self.places[band, 0] >= low[0]) & (self.places[band, 0] <= high[0])]

    def credible(self, certainty: np.ndarray, tolerance: float) -> ShiftField:
        """Only the steps that a neighbour shares to within `tolerance`, or that need none.

        A step needs none from a `certainty` of 2, or from 1 if at most one, less certain, differs.
        """
        kept = certainty >= 2
        for index in np.flatnonzero(~kept):
            others = self.near(self.places[[index]], SUPPORT)
            others = others[others != index]
            shared = np.hypot(*(self.steps[others] - self.steps[index]).T) <= tolerance
            unopposed = len(others) < 2 and certainty[index] >= certainty[others].max(initial=1)
            kept[index] = shared.any() or unopposed
        return self.only(kept)

    def only(self, kept: np.ndarray) -> ShiftField:
        """The field of the places that a mask picks."""
        return replace(self, places=self.places[kept], steps=self.steps[kept])

    def at(self, points: np.ndarray) -> np.ndarray:
        """The steps at (N, 2) points, from a plane through the nearest places; 0 far from all."""
        near = self.near(points, SUPPORT)
        if not len(near):
            return np.zeros_like(points)
        away = (self.places[near] - points[:, None]) / self.spacing
        squared = (away**2).sum(axis=2)
        nearest = squared.min(axis=1, keepdims=True)
        weights = np.exp((nearest - squared) / (1 + nearest))
        terms = np.concatenate([np.ones((*squared.shape, 1)), away], axis=2)
        weighted = (terms * weights[..., None]).transpose(0, 2, 1)
        # Slopes are damped, and more so far from any place, so that noise is not extrapolated.
        damping = np.diag([0, 0.1, 0.1]) * (1 + 4 * nearest[..., None])
        steps = np.linalg.solve(weighted @ terms + damping, weighted @ self.steps[near])[:, 0]
        return np.where(nearest <= (SUPPORT / self.spacing) ** 2, steps, 0)


def measure_shift(
    moving: Layer, fixed: Layer, map: Callable[..., Iterable] = map, kept: Path | None = None
) -> ShiftField:
    """Where `moving` shows the ground of `fixed`, from phase correlation in sample windows.

    Small scenes are sampled throughout and large ones on a sixteenth of their area, or a quarter
    where that finds nothing. The peaks are saved in the file `kept`, and read by a later call.
    """
    grid = _matching_grid(fixed.grid)
    size = len(occupied(fixed, grid, 3 * WINDOW))
    spacing = WINDOW * next(apart for most, apart in _SPACINGS.items() if size <= most)
    if kept is not None and kept.exists():
        return _field(np.load(kept), grid, spacing)

    def peaks_in(windows: list[Window]) -> np.ndarray:
        matches = map(partial(_match, moving, fixed, grid), windows)
        rows = [centre(window) + match for window, match in zip(windows, matches, strict=True)]
        return np.array(rows).reshape(-1, 5)

    first = _sample_windows(fixed, grid, spacing)
    peaks = peaks_in(first)
    # A village on a coast, or a survey along a road, can lie between the first windows.
    found, done = _field(peaks, grid, spacing), set(first)
    closer = (w for w in _sample_windows(fixed, grid, max(spacing // 2, WINDOW)) if w not in done)
    second = [w for w in closer if not len(found.near(np.array([centre(w)]), 1.5 * spacing))]
    peaks = np.vstack([peaks, peaks_in(second)])
    if kept is not None:
        np.save(unfinished := kept.with_suffix(".part.npy"), peaks)
        unfinished.replace(kept)
    return _field(peaks, grid, spacing)


def _field(peaks: np.ndarray, grid: Grid, spacing: int) -> ShiftField:
    """The field of the peaks that can be trusted. Each row holds a place, a step and a strength."""
    likely = peaks[peaks[:, 4] >= LIKELY]
    likely = likely[np.argsort(likely[:, 1], kind="stable")]
    field = ShiftField(grid, likely[:, :2], likely[:, 2:4], spacing, len(peaks))
    certainty = likely[:, 4] / SURE
    if len(peaks) > 4:
        certainty[(np.hypot(*field.steps.T) > MODEST) & (certainty < 2)] = 0
    return field.credible(certainty, AGREEMENT)


def brightness(values: np.ndarray) -> np.ndarray:
    """The mean of the bands of (rows, columns, bands) uint8, as (rows, columns) uint8."""
    bands = values.shape[2]
    if bands > 4:
        return values.mean(axis=2).astype(np.uint8)
    return cv2.transform(values, np.full((1, bands), 1 / bands)).reshape(values.shape[:2])


def refine_peak(surface: np.ndarray, row: int, column: int) -> np.ndarray:
    """The column and row of a peak between pixels, by parabolas. It must not be on the border."""
    lines = np.stack([surface[row, column - 1 : column + 2], surface[row - 1 : row + 2, column]])
    curvature = np.minimum(lines @ (1, -2, 1), -1e-12)
    return (column, row) + (lines[:, 0] - lines[:, 2]) / (2 * curvature)


def _matching_grid(grid: Grid) -> Grid:
    """Pixels of about a metre, in which cars and texture fade; finer for a small tile.

    They are a power of two of the image's own, so that a window decodes few of the file's tiles.
    """
    factor = min(1.35 / (grid.resolution or 0.5), min(grid.shape) / WINDOW)
    return grid.north_up().scaled(2 ** max(math.floor(math.log2(factor)), 0))


def centre(window: Window) -> tuple[float, float]:
    """The column and row of a window's middle."""
    return window.col_off + window.width / 2, window.row_off + window.height / 2


def _sample_windows(layer: Layer, grid: Grid, spacing: int) -> list[Window]:
    """The window near each cell's middle that decodes fewest tiles, pushed inside the grid."""
    room = np.maximum(np.array(grid.shape[::-1]) - WINDOW, 0)
    middles = np.array([centre(cell) for cell in occupied(layer, grid, spacing)]).reshape(-1, 2)
    corners = np.clip(middles // WINDOW * WINDOW, 0, room).astype(int).tolist()
    return list(dict.fromkeys(Window(*corner, WINDOW, WINDOW) for corner in corners))


def _match(moving: Layer, fixed: Layer, grid: Grid, window: Window) -> tuple[float, float, float]:
    """The step across and down in one window, and its strength: 0 if there is no one answer."""
    patches = moving.read(grid.window(window)), fixed.read(grid.window(window))
    valid = patches[0].valid & patches[1].valid
    if valid.mean() < 0.2:
        return 0, 0, 0
    # Both fade out towards any border, which would otherwise match itself at no shift.
    inside = cv2.distanceTransform(np.pad(valid, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
    fade = np.sin(np.minimum(inside / 12, 1) * math.pi / 2) ** 2
    grays = [brightness(patch.values).astype(np.float32) for patch in patches]
    if min(gray[valid].std() for gray in grays) < 1:
        return 0, 0, 0
    faded = [(gray - gray[valid].mean()) * fade for gray in grays]
    first, second = np.fft.rfft2(faded, (PADDED, PADDED))
    if _repeats(first) and _repeats(second):
        return 0, 0, 0
    cross = first * second.conj()
    # Every frequency counts alike, but for those as faint as the rounding of the pixels.
    return _only_peak(_correlation(cross / (np.abs(cross) + WINDOW**2)))


def _correlation(spectrum: np.ndarray) -> np.ndarray:
    """The smoothed correlation at each step within reach, with no step in the middle."""
    within = slice(PADDED // 2 - REACH, PADDED // 2 + REACH + 1)
    return cv2.GaussianBlur(np.fft.fftshift(np.fft.irfft2(spectrum)), (0, 0), 1)[within, within]


def _repeats(spectrum: np.ndarray) -> bool:
    """Whether a window's edges match themselves at another step, as rows of crops do."""
    steepness = np.fft.fftfreq(PADDED)[:, None] ** 2 + np.fft.rfftfreq(PADDED) ** 2
    return _rival(_correlation(np.abs(spectrum) ** 2 * steepness), REACH, REACH) > 0.7


def _rival(surface: np.ndarray, row: int, column: int) -> float:
    """The highest value away from a peak, as a share of the peak."""
    rest = cv2.circle(surface.copy(), (column, row), 5, 0, cv2.FILLED)
    return float(rest.max() / max(surface[row, column], 1e-12))


def _only_peak(surface: np.ndarray) -> tuple[float, float, float]:
    surface = (surface - surface.mean()) / (surface.std() + 1e-12)
    _, strength, _, (column, row) = cv2.minMaxLoc(surface)
    # A row of like houses matches in several ways, and a straight road all along itself.
    if max(abs(column - REACH), abs(row - REACH)) == REACH or _rival(surface, row, column) > 0.75:
        return 0, 0, 0
    across, down = refine_peak(surface, row, column) - REACH
    return across, down, strength
