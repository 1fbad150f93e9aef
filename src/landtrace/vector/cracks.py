"""The outlines of labelled regions, as the cracks between cells, in order round each region."""

from dataclasses import dataclass

import numpy as np

from landtrace.vector.ragged import Rings

# From a cell's centre across its top, right, bottom and left side, as column + row * 1j.
OUTWARD = np.array([-1j, 1, 1j, -1])


@dataclass(frozen=True)
class Cracks:
    """Every side of a cell that faces another label. Shells have a positive area, holes negative.

    For each crack: the flat index of its `cell`, which `side` of it, the label `beyond` it, and its
    `twin`, the same crack in the neighbour's ring (-1 if there is none). `label` is for each ring;
    it ascends, and a shell comes before its holes.
    """

    cell: np.ndarray
    side: np.ndarray
    beyond: np.ndarray
    twin: np.ndarray
    rings: Rings
    label: np.ndarray
    width: int

    @property
    def step(self) -> np.ndarray:
        """What to add to a flat index to cross each crack."""
        return _steps(self.width)[self.side]

    def points(self, outward: np.ndarray | complex) -> np.ndarray:
        """Complex points `outward` of each cell's centre: 0.5 is on the crack."""
        row = self.cell // self.width
        centre = np.empty(len(row), complex)
        centre.real, centre.imag = self.cell - row * self.width + 0.5, row + 0.5
        return centre + OUTWARD[self.side] * outward


def trace_cracks(labels: np.ndarray) -> Cracks:
    """Trace all regions at once. Each label is one 4-connected region; 0 is none, as is the rim.

    Where a region touches itself at a corner, its rings part there, as valid polygons' must.
    """
    width, flat = labels.shape[1], labels.ravel()
    across = np.flatnonzero(flat[:-1] != flat[1:]).astype(np.int32)
    down = np.flatnonzero(flat[:-width] != flat[width:]).astype(np.int32)
    sides = enumerate([down + width, across, down, across + 1])
    keys = np.sort(np.concatenate([cells[flat[cells] > 0] * 4 + side for side, cells in sides]))
    cell, side = (keys >> 2).astype(np.intp), (keys & 3).astype(np.intp)
    label, steps = flat[cell], _steps(width)
    outward, forward = steps[side], np.roll(steps, -1)[side]

    ahead = cell + forward
    after = np.where(flat[ahead] == label, ahead * 4 + side, cell * 4 + ((side + 1) & 3))
    ahead += outward
    after = np.where(flat[ahead] == label, ahead * 4 + ((side - 1) & 3), after)
    # The cracks of a cell lie together, so a table of each cell's first finds any of them.
    opens = np.flatnonzero(np.diff(cell, prepend=-1))
    first_of_cell = np.empty(len(flat), np.int32)
    first_of_cell[cell[opens]] = opens
    place, rings, first = _order(_find(keys, first_of_cell, after), label)

    beyond = flat[cell + outward]
    shared = np.flatnonzero(beyond)
    opposite = (cell[shared] + outward[shared]) * 4 + (side[shared] ^ 2)
    twin = np.full(len(keys), -1)
    twin[place[shared]] = place[_find(keys, first_of_cell, opposite)]
    order = np.empty_like(place)
    order[place] = np.arange(len(place))
    return Cracks(cell[order], side[order], beyond[order], twin, rings, label[first], width)


def _steps(width: int) -> np.ndarray:
    return np.array([-width, 1, width, -1])


def _find(keys: np.ndarray, first_of_cell: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Where the wanted keys are. Several times as fast as a binary search."""
    index = first_of_cell[wanted >> 2].astype(np.intp)
    for _ in range(3):
        index += keys[index] != wanted
    return index


def _order(following: np.ndarray, label: np.ndarray) -> tuple[np.ndarray, Rings, np.ndarray]:
    """Lay linked cracks out ring by ring: each one's place, the layout, and each ring's first.

    Every crack learns the lowest crack of its ring, and how far ahead that is, by looking twice
    as far in each round. The two share one integer, so that one minimum finds both.
    """
    best = np.arange(len(following), dtype=np.int64) << 32
    jump, reach = following, 1
    while not np.array_equal(better := np.minimum(best, best[jump] + reach), best):
        best, jump, reach = better, jump[jump], reach * 2
    lowest, ahead = best >> 32, best & 0xFFFFFFFF
    first = np.flatnonzero(ahead == 0)
    first = first[np.argsort(label[first], kind="stable")]
    rings = Rings(ahead[following[first]] + 1)
    end = np.empty(len(following), np.intp)
    end[first] = rings.starts + rings.sizes
    place = end[lowest] - ahead
    place[first] = rings.starts
    return place, rings, first
