"""Outlines as dense rings of points, and the few points among them that matter."""

from dataclasses import dataclass

import numpy as np

from landtrace.vector.ragged import Rings, cross, peaks, ranges, unit


@dataclass(frozen=True)
class Outlines:
    """Complex points, about a cell apart, round every building and courtyard.

    `twin` is the same point in the neighbour's ring, or -1. `owner` is each ring's building: it
    counts up from 0, and a shell comes before its holes.
    """

    points: np.ndarray
    twin: np.ndarray
    rings: Rings
    owner: np.ndarray

    @property
    def count(self) -> int:
        """The number of buildings."""
        return int(self.owner.max(initial=-1)) + 1

    def select(self, chosen: np.ndarray) -> Outlines:
        """Only the rings of a boolean mask, with their buildings numbered afresh."""
        kept = self.rings.spread(chosen)
        renumbered = np.append(np.where(kept, np.cumsum(kept) - 1, -1), -1)
        owner = np.unique(self.owner[chosen], return_inverse=True)[1]
        rings = Rings(self.rings.sizes[chosen])
        return Outlines(self.points[kept], renumbered[self.twin[kept]], rings, owner)


def bends(points: np.ndarray, rings: Rings, tolerance: np.ndarray) -> np.ndarray:
    """Douglas-Peucker on all rings at once: which points keep each ring within its tolerance."""
    first, last = rings.starts, rings.starts + rings.sizes - 1
    farthest, _ = peaks(np.abs(points - rings.spread(points[first])), first)
    kept = np.zeros(len(points), bool)
    kept[first] = kept[farthest] = True
    begin, end = np.r_[first, farthest], np.r_[farthest, last]
    tolerance = np.tile(tolerance, 2)
    while (open_ := end - begin > 1).any():
        begin, end, tolerance = begin[open_], end[open_], tolerance[open_]
        runs = Rings(end - begin - 1)
        between = ranges(begin + 1, runs.sizes)
        chord = unit(points[end] - points[begin])
        offset = cross(runs.spread(chord), points[between])
        offset -= runs.spread(cross(chord, points[begin]))
        peak, height = peaks(np.abs(offset), runs.starts)
        far = height > tolerance
        split = between[peak[far]]
        kept[split] = True
        begin, end = np.r_[begin[far], split], np.r_[split, end[far]]
        tolerance = np.tile(tolerance[far], 2)
    return kept


def simplify(outlines: Outlines, tolerance: float) -> tuple[np.ndarray, Rings]:
    """The outlines with fewer points. Neighbours keep the same points where they touch."""
    points, twin, rings = outlines.points, outlines.twin, outlines.rings
    # A small ring needs a finer tolerance, or it would lose much of its area.
    kept = bends(points, rings, np.minimum(tolerance, rings.sizes / 150))
    shared = twin >= 0
    neighbour = np.where(shared, rings.ring[twin], -1)
    kept |= shared & (neighbour != neighbour[rings.following])
    kept |= shared & (neighbour != neighbour[rings.preceding])
    kept[twin[kept & shared]] = True
    return points[kept], Rings(rings.total(kept))
