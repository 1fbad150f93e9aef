"""Make a wall that neighbours share one line, with the same vertices in both outlines."""

from dataclasses import replace

import numpy as np

from landtrace.vector.ragged import Rings, components, cross, dot, ranges, sums, unit
from landtrace.vector.walls import Walls

# Cells that the end of a wall may move to reach the common line.
MAX_SHIFT = 1.8
# Corners on one line that are closer than this many cells become one.
WELD = 0.4


def share_lines(walls: Walls, a: np.ndarray, b: np.ndarray) -> tuple[Walls, np.ndarray]:
    """Put walls that face each other on one line, and number the lines.

    Walls `a[i]` and `b[i]` have a point of their outlines in common.
    """
    count = len(walls.weight)
    both = (a >= 0) & (a < b)
    pairs, contact = np.unique(a[both] * count + b[both], return_counts=True)
    a, b = np.divmod(pairs, count)
    facing = (contact > 1) & (dot(walls.heading[a], walls.heading[b]) < -0.9)
    a, b, contact = a[facing], b[facing], contact[facing]
    # A row of houses may bend. Then its walls part where they have the least contact.
    while True:
        line = components(count, a, b)
        centre, heading = _common_lines(walls, line)
        shifts = [
            cross(heading, _foot(walls, point) - centre) for point in (walls.begin, walls.end)
        ]
        strained = np.isin(line[a], line[np.abs(shifts).max(axis=0) > MAX_SHIFT])
        if not strained.any():
            return replace(walls, centre=centre, heading=heading), line
        weakest = np.full(count, contact.max())
        np.minimum.at(weakest, line[a], contact)
        kept = ~strained | (contact > weakest[line[a]] * 1.25)
        a, b, contact = a[kept], b[kept], contact[kept]


def weld(corners: np.ndarray, walls: Walls, line: np.ndarray) -> tuple[np.ndarray, Rings]:
    """Rings in which each wall also has the corners that its neighbours put on its line.

    `corners[i]` is the end of wall i. A corner that only lay on a neighbour's edge would cross it,
    or leave a gap, as soon as coordinates were rounded or reprojected.
    """
    count, rings = len(corners), walls.rings
    shared = np.flatnonzero(np.bincount(line, minlength=count)[line] > 1)
    stops, lines = np.r_[rings.preceding[shared], shared], np.tile(line[shared], 2)
    along = dot(walls.heading[lines], corners[stops] - walls.centre[lines])
    order = np.lexsort((along, lines))
    stops, lines, along = stops[order], lines[order], along[order]
    close = (np.diff(lines) == 0) & (np.diff(along) < WELD)
    vertex = components(count, stops[:-1][close], stops[1:][close])
    position = sums(vertex, corners, count) / np.maximum(np.bincount(vertex, minlength=count), 1)

    # Each wall runs through the stops after its first one; a wall of its own has just its end.
    begin, end = np.argsort(order).reshape(2, -1)
    sizes, origin, way = np.ones(count, int), np.arange(count) + len(stops) - 1, np.ones(count, int)
    sizes[shared], origin[shared], way[shared] = np.abs(end - begin), begin, np.sign(end - begin)
    runs = Rings(sizes)
    visited = runs.spread(origin) + runs.spread(way) * ranges(np.ones(count, int), sizes)
    vertices = vertex[np.r_[stops, np.arange(count)][visited]]
    rings = Rings(rings.total(sizes))
    distinct = vertices != vertices[rings.following]
    return position[vertices[distinct]], Rings(rings.total(distinct))


def _common_lines(walls: Walls, line: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each wall, the centre and heading of the least-squares line of all that share it."""
    count, weight = len(line), walls.weight
    total = np.bincount(line, weight, count)
    centre = sums(line, walls.centre * weight, count)[line] / total[line]
    apart = dot(walls.heading, walls.centre - centre) ** 2
    own = walls.heading**2 * (np.abs(walls.end - walls.begin) ** 2 / 12 + 0.01)
    spread = own + unit(walls.centre - centre) ** 2 * apart
    heading = np.sqrt(unit(sums(line, spread * weight, count)))[line]
    return centre, np.where(dot(heading, walls.heading) < 0, -heading, heading)


def _foot(walls: Walls, points: np.ndarray) -> np.ndarray:
    return walls.centre + walls.heading * dot(walls.heading, points - walls.centre)
