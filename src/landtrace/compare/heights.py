"""The change in height between two surface models, without the bias between their surveys."""

import numpy as np

from landtrace.scene.kernels import widen
from landtrace.scene.layer import Patch

# Points that the bias is fitted to, at most, in one block.
_SAMPLES = 20_000
# Pixels from a roof, within which ground is yards and streets rather than water or crops.
_BESIDE = 12
# Holds the dome flat where the ground is too narrow to show one, as along one side of a hall.
_STIFFNESS = 0.015


def height_change(
    before: Patch, after: Patch, roofed: np.ndarray, standing: np.ndarray | None = None
) -> tuple[np.ndarray, float]:
    """Metres gained at each pixel (NaN where unknown), and the usual bias that was taken off.

    The bias is a tilt and a dome through the differences on open ground, so that it holds where
    most roofs have changed. It is fitted to those that agree best, which leaves out grown trees.
    Ground beside the roofs that are `standing` on both dates leads; a building site has moved.
    """
    known = before.valid & after.valid
    change = np.where(known, after.values[..., 0] - before.values[..., 0], np.float32("nan"))
    if not known.any():
        return change, float("nan")
    ground = known & ~roofed
    places = np.flatnonzero(ground if ground.sum() >= 0.05 * known.sum() else known)
    places = places[:: len(places) // _SAMPLES + 1]
    rows, columns = np.divmod(places, known.shape[1])
    y, x = _across(known.any(axis=1)), _across(known.any(axis=0))
    beside = widen(roofed if standing is None else standing, _BESIDE).flat[places]
    beside |= beside.sum() < 100
    fit = _dome(y[rows], x[columns], change.flat[places], beside)
    level, down, across, twist, sag_down, sag_across = fit.tolist()
    y = y[:, None]
    bias = (level + down * y + sag_down * y**2) + (across + twist * y + sag_across * x) * x
    return change - bias, float(np.median(bias.flat[places[beside]]))


def _across(known: np.ndarray) -> np.ndarray:
    """Coordinates that run from -1 to 1 over the known part of a line."""
    first, last = np.flatnonzero(known)[[0, -1]].tolist()
    return (2 * np.arange(len(known), dtype=np.float32) - first - last) / max(last - first, 1)


def _dome(y: np.ndarray, x: np.ndarray, values: np.ndarray, beside: np.ndarray) -> np.ndarray:
    """A quadratic surface, grown from the commonest level `beside` roofs through all that agree."""
    terms = np.column_stack([np.ones(len(values)), y, x, y * x, y**2, x**2])
    ordered = np.sort(values[beside])
    quarter = len(ordered) // 4
    densest = np.argmin(ordered[quarter:] - ordered[: len(ordered) - quarter])
    fit = np.r_[ordered[densest + quarter // 2], np.zeros(5)]
    for _ in range(8):
        misfit = np.abs(values - terms @ fit)
        close = misfit <= min(np.median(misfit), 0.5) + 0.1
        flat = _STIFFNESS * np.sqrt(close.sum()) * np.eye(6)[3:]
        fit = np.linalg.lstsq(np.vstack([terms[close], flat]), np.r_[values[close], 0, 0, 0])[0]
    return fit
