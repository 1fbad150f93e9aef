"""A smooth surface through the known cells of a grid, at a cost linear in its size."""

import cv2
import numpy as np


def interpolate(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Fit a plane to the known cells, then what it misses at ever finer scales.

    Slopes carry on across holes and out to the edges. At least one cell must be known.
    """
    rows, columns = values.shape
    weight = known.astype(np.float32)
    x, y = _centres(columns, 1)[None], _centres(rows, 1)[:, None]
    datum = values[known].min()  # float32 sums keep their precision near zero
    sums = np.where(known, values - datum, np.float32(0))
    pyramid = [[_halve(plane) for plane in (weight, sums, weight * x, weight * y)]]
    while max(pyramid[-1][0].shape) > 4:
        pyramid.append([_halve(plane) for plane in pyramid[-1]])
    surface = _plane(pyramid, len(pyramid) - 1)
    for level in reversed(range(len(pyramid))):
        surface = _refine(surface, pyramid[level], 2 << level)
        surface = _double(surface, pyramid[level - 1][0].shape if level else values.shape)
    return surface + datum


def _centres(count: int, size: int) -> np.ndarray:
    return (np.arange(count, dtype=np.float32) + 0.5) * size


def _halve(plane: np.ndarray) -> np.ndarray:
    rows, columns = plane.shape
    even = cv2.copyMakeBorder(plane, 0, rows % 2, 0, columns % 2, cv2.BORDER_CONSTANT, value=0)
    return cv2.resize(even, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def _double(surface: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    sloping_on = np.pad(surface, 1, mode="reflect", reflect_type="odd")
    return cv2.resize(sloping_on, None, fx=2, fy=2)[2 : 2 + shape[0], 2 : 2 + shape[1]]


def _plane(pyramid: list[list[np.ndarray]], level: int) -> np.ndarray:
    """The least-squares plane on the cells of one level."""
    weight, *sums = pyramid[max(level - 3, 0)]
    points = np.stack([total[weight > 0] / weight[weight > 0] for total in sums], axis=1)
    z, x, y = centre = points.mean(axis=0)
    offsets = (points - centre).astype(np.float64)
    spread = offsets[:, 1:].T @ offsets[:, 1:] + np.eye(2)  # level where points say nothing
    east, south = np.linalg.solve(spread, offsets[:, 1:].T @ offsets[:, 0])
    rows, columns = pyramid[level][0].shape
    across, down = _centres(columns, 2 << level)[None], _centres(rows, 2 << level)[:, None]
    return (z + east * (across - x) + south * (down - y)).astype(np.float32)


def _refine(surface: np.ndarray, level: list[np.ndarray], size: int) -> np.ndarray:
    """Move the surface towards one level's data, each cell's taken at its centre of mass."""
    weight, sums, sum_x, sum_y = level
    rows, columns = weight.shape
    off_x = sum_x - weight * _centres(columns, size)[None]
    off_y = sum_y - weight * _centres(rows, size)[:, None]
    support = _blur(weight) + 0.02
    for _ in range(2 if size <= 4 else 4):
        east, south = slopes(surface)
        missed = sums - weight * surface - (east * off_x + south * off_y) / size
        surface = surface + _blur(missed) / support
    return surface


def slopes(surface: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rise from one cell to the next, along the rows and down the columns."""
    east = cv2.Sobel(surface, -1, 1, 0, ksize=1, scale=0.5, borderType=cv2.BORDER_REPLICATE)
    south = cv2.Sobel(surface, -1, 0, 1, ksize=1, scale=0.5, borderType=cv2.BORDER_REPLICATE)
    east[:, [0, -1]] *= 2
    south[[0, -1]] *= 2
    return east, south


def _blur(plane: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(plane, (3, 3), 0, borderType=cv2.BORDER_CONSTANT)
