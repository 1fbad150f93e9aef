"""Fit straight walls to outlines, along each building's two main directions where they are near.

Points are complex numbers on the ground. Lengths are in cells, since what can be told from noise
depends on the size of a cell.
"""

from dataclasses import dataclass

import numpy as np

from landtrace.vector.outlines import Outlines, bends
from landtrace.vector.ragged import Rings, cross, dot, peaks, sums, unit

# An outline that strays this far from a straight line has a bend.
BEND = 0.8
# A wall is turned to a main direction if that moves its ends by at most this...
TURN_SHIFT = 1.0
# ...and turns it by at most this.
TURN_ANGLE = np.radians(22)
# An oblique stretch shorter than this is a corner or a step that the network rounded off.
ROUNDING = 6.0
# Walls in line are one wall, unless the step between them is deeper than this.
STEP = 1.0
# A corner is at most this far from the outline that it stands for.
MAX_OVERSHOOT = 6.0
# An outline shorter than this shows no more than a box.
BOX_PERIMETER = 26


@dataclass(frozen=True)
class Walls:
    """Lines in order round each ring, through `centre` along the unit `heading`.

    The outline follows a wall from `begin` to `end`; `weight` is how many of its points do.
    """

    centre: np.ndarray
    heading: np.ndarray
    weight: np.ndarray
    begin: np.ndarray
    end: np.ndarray
    rings: Rings

    def take(self, chosen: np.ndarray) -> Walls:
        """The walls at ascending indices, or of a boolean mask."""
        fields = (self.centre, self.heading, self.weight, self.begin, self.end)
        centre, heading, weight, begin, end = (values[chosen] for values in fields)
        rings = Rings.of(self.rings.ring[chosen], len(self.rings))
        return Walls(centre, heading, weight, begin, end, rings)

    def gaps(self) -> tuple[np.ndarray, np.ndarray]:
        """The middle and the length of the gap between each wall and the next."""
        after = self.begin[self.rings.following]
        return (self.end + after) / 2, np.abs(after - self.end)

    def crossings(self) -> np.ndarray:
        """Where each wall meets the next: very far away if they are parallel."""
        after = self.rings.following
        sine = cross(self.heading, self.heading[after])
        distance = cross(self.centre[after] - self.centre, self.heading[after])
        return self.centre + self.heading * ((distance + 1e-12) / (sine + 1e-30))


def squareness(outlines: Outlines) -> np.ndarray:
    """For each ring, a complex number at four times its main direction.

    Its size is near 1 for a ring of right angles, and near 0 for a circle.
    """
    points, rings = outlines.points, outlines.rings
    tangent = (points[rings.following] - points[rings.preceding]).astype(np.complex64)
    tangent += tangent[rings.following] + tangent[rings.preceding]
    length = np.abs(tangent) + 1e-6
    tangent *= tangent / length
    return rings.total(tangent * tangent / length) / rings.total(length)


def fit_walls(outlines: Outlines, direction: np.ndarray) -> tuple[Walls, np.ndarray]:
    """The walls of every ring, and the wall of each point (-1 on a rounded corner).

    `direction` is each ring's `squareness`.
    """
    boxes = outlines.rings.sizes < BOX_PERIMETER
    breaks = _breaks(outlines, direction, boxes)
    stretch = np.cumsum(breaks) - 1
    walls = _stretches(outlines, breaks)
    axis = _main_directions(walls, outlines, direction)
    walls, square = _turned(walls, axis[outlines.owner], boxes)
    walls, wall = _without_rounding(walls, square)
    walls, merged = _merged(walls)
    walls, connected = _connected(walls)
    wall = np.append(connected[merged], -1)[wall]
    return walls, wall[stretch]


def _breaks(outlines: Outlines, direction: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """The points at which a new stretch begins. For a box, those nearest to its four corners."""
    points, rings = outlines.points, outlines.rings
    breaks = bends(points, rings, np.where(boxes, np.inf, BEND))
    if boxes.any():
        members, small = np.flatnonzero(rings.spread(boxes)), Rings(rings.sizes[boxes])
        diagonal = small.spread(np.exp(1j * (np.angle(direction[boxes]) + np.pi) / 4))
        relative = points[members] - small.spread(points[rings.starts[boxes]])
        breaks[members] = False
        breaks[rings.starts] = True
        for turn in (1, 1j, -1, -1j):
            breaks[members[peaks(dot(diagonal * turn, relative), small.starts)[0]]] = True
    return breaks


def _stretches(outlines: Outlines, breaks: np.ndarray) -> Walls:
    """The least-squares line of each stretch. Its ends count less, because corners are rounded."""
    points, rings = outlines.points, Rings(outlines.rings.total(breaks))
    first = np.flatnonzero(breaks)
    runs = Rings(np.diff(first, append=len(points)))
    place = np.arange(len(points)) - runs.spread(first)
    from_end = np.minimum(place, runs.spread(runs.sizes) - place)
    weights = np.array([0.05, 0.3, 0.8, 1.0]).take(from_end, mode="clip")
    begin = points[first]
    end = begin[rings.following]
    relative = points - runs.spread(begin)
    weighted = relative * weights
    weight = runs.total(weights)
    mean = runs.total(weighted) / weight
    spread = runs.total(weighted * relative) - weight * mean**2
    heading = np.sqrt(unit(spread + 0.05 * (end - begin) ** 2))
    heading = np.where(dot(heading, end - begin) < 0, -heading, heading)
    return Walls(begin + mean, heading, weight, begin, end, rings)


def _main_directions(walls: Walls, outlines: Outlines, direction: np.ndarray) -> np.ndarray:
    """Each building's main direction: that of its long walls, and of neighbours that agree."""
    count, owner = outlines.count, walls.rings.spread(outlines.owner)
    fourfold, weight = walls.heading**4, np.abs(walls.end - walls.begin) ** 2.5
    total = sums(outlines.owner, direction * outlines.rings.sizes, count)
    for sharpness in (1, 3, 6):
        closeness = np.exp(sharpness * (dot(unit(total)[owner], fourfold) - 1))
        total = sums(owner, fourfold * weight * closeness, count)

    shared = np.flatnonzero(outlines.twin >= 0)
    building = outlines.owner[outlines.rings.ring[[shared, outlines.twin[shared]]]]
    a, b = np.divmod(np.unique(building[0] * count + building[1]), count)
    agree = dot(unit(total[a]), unit(total[b])) > np.cos(4 * np.radians(5))
    total = total + sums(a[agree], total[b[agree]], count)
    return np.exp(1j * np.angle(total) / 4)


def _turned(walls: Walls, axis: np.ndarray, boxes: np.ndarray) -> tuple[Walls, np.ndarray]:
    """Turn the walls that nearly follow their ring's `axis` or cross it; also say which did."""
    angle = np.angle((walls.heading / walls.rings.spread(axis)) ** 4) / 4
    shift = np.abs(walls.end - walls.begin) / 2 * np.abs(np.sin(angle))
    square = (np.abs(angle) < TURN_ANGLE) & (shift < TURN_SHIFT) | walls.rings.spread(boxes)
    heading = walls.heading * np.exp(-1j * angle * square)
    return Walls(walls.centre, heading, walls.weight, walls.begin, walls.end, walls.rings), square


def _without_rounding(walls: Walls, square: np.ndarray) -> tuple[Walls, np.ndarray]:
    """Drop short oblique stretches, unless several make a curve. Also gives the new numbers."""
    rings = walls.rings
    length = np.abs(walls.end - walls.begin)
    short = ~square & (length < ROUNDING)
    slack = length * short
    kept = ~short | (slack + slack[rings.following] + slack[rings.preceding] > 1.5 * ROUNDING)
    kept |= rings.spread(rings.total(kept) < 3)
    return walls.take(kept), np.where(kept, np.cumsum(kept) - 1, -1)


def _merged(walls: Walls) -> tuple[Walls, np.ndarray]:
    """Join walls that go on in one line. Also gives the new number of each."""
    rings, centre, heading, weight = walls.rings, walls.centre, walls.heading, walls.weight
    after, middle = rings.following, walls.gaps()[0]
    step = cross(heading, middle - centre) - cross(heading[after], middle - centre[after])
    kink = np.abs(np.angle(heading[after] / heading))
    shorter = np.minimum(weight, weight[after])
    goes_on = (np.abs(step) < STEP) & (kink < TURN_ANGLE) & (kink * shorter < STEP)
    goes_on &= rings.spread(rings.total(~goes_on) >= 3)

    opens = ~goes_on[rings.preceding]
    new_rings = Rings(rings.total(opens))
    number = np.cumsum(opens) - 1
    wraps = number < rings.spread(new_rings.starts)  # Still part of the ring's last wall
    number += wraps * rings.spread(new_rings.sizes)
    count = int(opens.sum())
    total = np.bincount(number, weight, count)
    end = np.empty(count, complex)
    end[number[~goes_on]] = walls.end[~goes_on]
    centre, heading = sums(number, centre * weight, count), sums(number, heading * weight**3, count)
    return Walls(centre / total, unit(heading), total, walls.begin[opens], end, new_rings), number


def _connected(walls: Walls) -> tuple[Walls, np.ndarray]:
    """Put a cross wall between those that meet nowhere near. Also gives the new numbers."""
    after = walls.rings.following
    middle, gap = walls.gaps()
    cosine = dot(walls.heading, walls.heading[after])
    # Walls at a sharp angle would otherwise run on into a spike.
    sharp, shallow = cosine < -0.2, cosine > 0.71
    reach = np.where(sharp, 4 * BEND, np.minimum(2 * BEND + gap, MAX_OVERSHOOT - 1))
    apart = (sharp | shallow) & (np.abs(walls.crossings() - middle) > reach)
    number = np.arange(len(apart)) + np.cumsum(apart) - apart
    result = walls.take(np.repeat(np.arange(len(apart)), 1 + apart))
    new, heading = number[apart] + 1, walls.heading[apart]
    begin, end = walls.end[apart], walls.begin[after[apart]]
    result.centre[new] = middle[apart]
    result.heading[new] = heading * np.where(cross(heading, end - begin) < 0, -1j, 1j)
    result.weight[new], result.begin[new], result.end[new] = gap[apart] + 0.05, begin, end
    return result, number
