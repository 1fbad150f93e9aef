"""Many rings in one flat array, so that NumPy works on all buildings at once."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely


@dataclass(frozen=True)
class Rings:
    """The layout of a flat array whose items go round rings: `sizes[r]` in a row for ring r."""

    sizes: np.ndarray

    @classmethod
    def of(cls, ring: np.ndarray, count: int) -> Rings:
        """The layout of items with these ascending ring numbers."""
        return cls(np.bincount(ring, minlength=count))

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def starts(self) -> np.ndarray:
        """The first item of each ring."""
        return np.cumsum(self.sizes) - self.sizes

    @cached_property
    def ring(self) -> np.ndarray:
        """The ring of each item."""
        return np.repeat(np.arange(len(self)), self.sizes)

    @cached_property
    def following(self) -> np.ndarray:
        """The item after each item."""
        following = np.arange(1, self.sizes.sum() + 1)
        filled = self.sizes > 0
        following[(self.starts + self.sizes - 1)[filled]] = self.starts[filled]
        return following

    @cached_property
    def preceding(self) -> np.ndarray:
        """The item before each item."""
        preceding = np.arange(-1, self.sizes.sum() - 1)
        filled = self.sizes > 0
        preceding[self.starts[filled]] = (self.starts + self.sizes - 1)[filled]
        return preceding

    def spread(self, values: np.ndarray) -> np.ndarray:
        """A value for each ring as a value for each item."""
        return np.repeat(values, self.sizes)

    def total(self, values: np.ndarray) -> np.ndarray:
        """The sum over each ring."""
        totals = np.zeros(len(self), np.result_type(values, np.int64))
        filled = self.sizes > 0
        totals[filled] = np.add.reduceat(values, self.starts[filled], dtype=totals.dtype)
        return totals

    def area(self, points: np.ndarray) -> np.ndarray:
        """The signed area of each ring of complex points."""
        return self.total(cross(points, points[self.following])) / 2


def cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The cross product of complex numbers: for a unit `a`, how far `b` lies to its side."""
    return a.real * b.imag - a.imag * b.real


def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The dot product of complex numbers: for a unit `a`, how far `b` lies along it."""
    return a.real * b.real + a.imag * b.imag


def unit(values: np.ndarray) -> np.ndarray:
    """Complex numbers scaled to a length of one. Zero points along x."""
    values = values + 1e-12
    return values / np.abs(values)


def sums(group: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """The sum of the complex values in each of `count` groups."""
    return np.bincount(group, values.real, count) + 1j * np.bincount(group, values.imag, count)


def ranges(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """`arange(start, start + size)` for each start and size, joined."""
    return np.arange(sizes.sum()) + np.repeat(starts - (np.cumsum(sizes) - sizes), sizes)


def peaks(values: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each run that begins at `starts` is largest, and its value there.

    Values are compared to a thousandth, so that rounding errors do not decide ties.
    """
    keyed = ((values * 1024 + 0.37).astype(np.int64) << 32) + np.arange(len(values))
    best = np.maximum.reduceat(keyed, starts) & 0xFFFFFFFF
    return best, values[best]


def components(count: int, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """For each of `count` nodes, the lowest node that the links from `a` to `b` join it to."""
    root = np.arange(count)
    while len(a):
        np.minimum.at(root, np.maximum(a, b), np.minimum(a, b))
        while not np.array_equal(shorter := root[root], root):
            root = shorter
        apart = root[a] != root[b]
        a, b = root[a[apart]], root[b[apart]]
    return root


def to_polygons(points: np.ndarray, rings: Rings, owner: np.ndarray, count: int) -> np.ndarray:
    """`count` polygons from rings of complex points; None where a shell has no three corners.

    `owner` is each ring's polygon. It ascends, and a shell comes before its holes.
    """
    polygons = np.full(count, None, object)
    shell = np.diff(owner, prepend=-1) > 0
    usable = rings.sizes >= 3
    usable &= usable[shell][np.cumsum(shell) - 1]
    if usable.any():
        points = points[rings.spread(usable)]
        xy = np.column_stack([points.real, points.imag])
        outlines = shapely.linearrings(xy, indices=Rings(rings.sizes[usable]).ring)
        shapely.polygons(outlines, indices=owner[usable], out=polygons)
    return polygons
