"""Part a building mask into buildings: take the walls away, and grow what is left back."""

import itertools
from dataclasses import dataclass

import cv2
import numpy as np
from rasterio.windows import Window

from landtrace.scene.layer import Layer

# A cell is wall when the edge channel is above this, out of 255.
WALL_LEVEL = 140
# Cells. Building this far from any roof's inside stands by itself; growth ends at twice that.
REACH = 8
# Cells read around a block at first. The margin grows for buildings that need more.
MARGIN = 64
# Cells. A roof wider than this is cut along the blocks' borders, so that memory stays bounded.
MAX_EXTENT = 1536

# Cancels a pattern that alternates from cell to cell, but leaves an alley of one cell open.
_NOTCH = np.array([-1, 4, 10, 4, -1], np.float32) / 16
_SPECK = np.ones((2, 2), np.uint8)
_NEARBY = np.ones((2 * REACH + 1, 2 * REACH + 1), np.uint8)


@dataclass(frozen=True)
class Parted:
    """A window of probabilities (0..255), in which `labels` numbers the buildings from 1."""

    window: Window
    building: np.ndarray
    edge: np.ndarray
    valid: np.ndarray
    labels: np.ndarray


def part_block(layer: Layer, block: Window, level: float, size: int) -> Parted | None:
    """The buildings around a block of a grid of `size`, such that all that touch it are whole.

    Any two blocks that see a building whole give it the same cells. None if there is no building.
    """
    margins = np.full(4, MARGIN)
    while True:
        window = _widened(block, margins)
        values, valid = layer.read(layer.grid.window(window))
        building, edge = _channels(values, valid)
        mask = (building > int(level)) & valid
        mask[:2] = mask[-2:] = mask[:, :2] = mask[:, -2:] = False
        if not mask.any():
            return None
        seeds = _seeds(mask, edge)
        count, labels = cv2.connectedComponents(seeds, connectivity=4)
        cut_off, oversized = _cut_off(labels, margins)
        if not cut_off.any():
            break
        margins = np.where(cut_off, np.minimum(margins * 3, MAX_EXTENT + MARGIN), margins)
    _grow(labels, mask & (seeds == 0), count)
    if len(oversized):
        _cut_at_borders(labels, oversized, window, size)
    if labels.size > MAX_EXTENT**2:
        _keep_near(labels, margins)
    return Parted(window, building, edge, valid, labels)


def _widened(block: Window, margins: np.ndarray) -> Window:
    left, top, right, bottom = margins.tolist()
    size = block.width + left + right, block.height + top + bottom
    return Window(block.col_off - left, block.row_off - top, *size)


def _channels(values: np.ndarray, valid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Building and edge. One channel alone is a plain mask, which is taken as it is."""
    building, *others = cv2.split(values)
    if not others:
        return building, np.zeros_like(building)
    return _smoothed(building, valid), _smoothed(others[0], valid)


def _smoothed(channel: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Without the checkerboard that a network's last enlargement leaves."""
    smooth = cv2.sepFilter2D(channel, -1, _NOTCH, _NOTCH)
    if not valid.all():  # Beside nodata, the filter would mix in values that mean nothing
        beside = cv2.erode(valid.view(np.uint8), np.ones((5, 5), np.uint8)) == 0
        np.copyto(smooth, channel, where=beside)
    return smooth


def _seeds(mask: np.ndarray, edge: np.ndarray) -> np.ndarray:
    """The insides of roofs, without specks and without threads through gaps in a wall."""
    inside = (mask & (edge <= WALL_LEVEL)).view(np.uint8)
    inside = cv2.dilate(cv2.erode(inside, _SPECK, anchor=(0, 0)), _SPECK, anchor=(1, 1))
    return np.maximum(inside, mask.view(np.uint8) > cv2.dilate(inside, _NEARBY))


def _inside(array: np.ndarray, margins: np.ndarray) -> np.ndarray:
    left, top, right, bottom = margins
    return array[top : array.shape[0] - bottom, left : array.shape[1] - right]


def _cut_off(labels: np.ndarray, margins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sides on which the window cuts a seed of the block, and the seeds too large to follow."""
    near = _inside(labels, margins - 2 * REACH)
    crossing = np.setdiff1d(np.concatenate([near[0], near[-1], near[:, 0], near[:, -1]]), 0)
    oversized = crossing[:0]
    if max(labels.shape) > MAX_EXTENT:
        # The same cells get the same numbers, and this time their extents.
        stats = cv2.connectedComponentsWithStats((labels > 0).view(np.uint8), connectivity=4)[2]
        oversized = crossing[stats[crossing, 2:4].max(axis=1, initial=0) > MAX_EXTENT]
    followed, rim = np.setdiff1d(crossing, oversized), 2 * REACH + 4
    lines = labels[:, rim], labels[rim], labels[:, -rim - 1], labels[-rim - 1]
    return np.array([np.isin(followed, line).any() for line in lines]), oversized


def _cut_at_borders(labels: np.ndarray, chosen: np.ndarray, window: Window, size: int) -> None:
    """Give the chosen labels' pieces in each block labels of their own."""
    rows, columns = (
        [slice(max(at, 0), at + size) for at in range(-(start % size), stop - start, size)]
        for start, stop in window.toranges()
    )
    highest = int(labels.max())
    for part in (labels[place] for place in itertools.product(rows, columns)):
        mask = np.isin(part, chosen)
        count, pieces = cv2.connectedComponents(mask.view(np.uint8), connectivity=4)
        np.copyto(part, pieces + highest, where=mask)
        highest += count - 1


def _keep_near(labels: np.ndarray, margins: np.ndarray) -> None:
    """Erase all but the block's buildings and their neighbours, to keep a wide window cheap."""
    wanted = np.zeros(labels.max() + 1, np.uint8)
    wanted[_inside(labels, margins)] = 1
    wanted[0] = 0
    near = cv2.dilate(wanted[labels], np.ones((MARGIN, MARGIN), np.uint8))
    wanted[labels[near.view(bool)]] = 1
    labels *= wanted[labels]


def _grow(labels: np.ndarray, unclaimed: np.ndarray, count: int) -> None:
    """Give each unclaimed cell the nearest label. What none reaches gets labels from `count` on."""
    flat, width = labels.ravel(), labels.shape[1]
    cells = np.flatnonzero(unclaimed)
    for _ in range(2 * REACH):
        found = flat[cells - 1]
        for step in (1, -width, width):
            found = np.where(found, found, flat[cells + step])
        flat[cells] = found
        cells = cells[found == 0]
    if len(cells):
        rest = np.zeros(labels.shape, np.uint8)
        rest.ravel()[cells] = 1
        flat[cells] = cv2.connectedComponents(rest, connectivity=4)[1].ravel()[cells] + count - 1
