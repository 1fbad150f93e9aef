"""The change in height between two surface models, without the bias between their surveys."""

import numpy as np

from landtrace.scene.layer import Patch

# Points that the bias is fitted to, at most, in one block.
_SAMPLES = 20_000


def height_change(before: Patch, after: Patch, roofed: np.ndarray) -> tuple[np.ndarray, float]:
    """Metres gained at each pixel (NaN where unknown), and the bias that was taken off.

    The bias is a plane through the differences on open ground, so that it holds where most roofs
    have changed. It is fitted to the half of them that agree best, which leaves out grown trees.
    """
    known = before.valid & after.valid
    change = np.where(known, after.values[..., 0] - before.values[..., 0], np.float32("nan"))
    if not known.any():
        return change, float("nan")
    ground = known & ~roofed
    places = np.flatnonzero(ground if ground.sum() >= 0.05 * known.sum() else known)
    places = places[:: len(places) // _SAMPLES + 1]
    rows, columns = np.divmod(places, known.shape[1])
    level, down, across = _plane(rows - rows.mean(), columns - columns.mean(), change.flat[places])
    change -= (level + down * (np.arange(known.shape[0]) - rows.mean()))[:, None]
    change -= across * (np.arange(known.shape[1]) - columns.mean())
    return change, float(level)


def _plane(rows: np.ndarray, columns: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The level and two slopes that fit the best-agreeing half of the values."""
    terms = np.column_stack([np.ones(len(values)), rows, columns])
    ordered, quarter = np.sort(values), len(values) // 4
    densest = np.argmin(ordered[quarter:] - ordered[: len(values) - quarter])
    plane = np.array([ordered[densest + quarter // 2], 0, 0])
    for _ in range(8):
        misfit = np.abs(values - terms @ plane)
        close = misfit <= min(np.median(misfit), 0.5) + 0.1
        plane = np.linalg.lstsq(terms[close], values[close])[0]
    return plane
