"""One pass over a pair's blocks, which counts its pixels and gathers its objects."""

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
import shapely
from rasterio.windows import Window

from landtrace.predict.work import Work
from landtrace.scene.classes import LandClass
from landtrace.scene.features import BATCH_SIZE, polygon_parts, repair
from landtrace.scene.grid import Grid
from landtrace.scene.label_vectors import DrawnKeys
from landtrace.scene.labels import Labels
from landtrace.scene.legend import UNLABELLED
from landtrace.score.blobs import Stitcher, is_speckled, outline
from landtrace.score.objects import ObjectTally, Shelves, tally_objects
from landtrace.score.placing import Placed
from landtrace.score.protocols import Protocol
from landtrace.score.shelf import Shelf, open_shelf


class Counts(NamedTuple):
    """Pixels by true and predicted class, with a last row and column for having none.

    `objects` is None for land cover, and for a mask too speckled to have any.
    """

    pixels: np.ndarray
    objects: ObjectTally | None


class _Block(NamedTuple):
    pixels: np.ndarray
    outlines: list[np.ndarray] | None
    """Of the truth, the prediction and the scored ground; empty for a vector layer."""


@dataclass(frozen=True)
class Counter:
    """Counts a pair in `classes`. `outlines` stand in for the objects of a predicted raster."""

    pair: Placed
    classes: Sequence[LandClass]
    protocol: Protocol
    outlines: Labels | None = None

    def count(self, work: Work, advance: Callable[[float], None]) -> Counts:
        """Read every block once. `advance` is told the share of the pair that each was."""
        pixels = np.zeros((len(self.classes) + 1,) * 2, np.int64)
        pixels[0, 0] = self.pair.empty_pixels
        has_objects = self.protocol.two_classes
        with ExitStack() as stack:
            shelves = Shelves(*(stack.enter_context(open_shelf(work.folder)) for _ in range(3)))
            stitchers = Stitcher(shelves.true), Stitcher(shelves.predicted)
            windows = self.pair.blocks
            for window, block in zip(windows, work.map(self._block, windows), strict=True):
                pixels += block.pixels
                has_objects &= block.outlines is not None
                if has_objects and block.outlines:
                    *sides, ground = block.outlines
                    shelves.ground.add(ground)
                    for stitcher, polygons in zip(stitchers, sides, strict=True):
                        stitcher.add(polygons, window)
                advance(1 / len(windows))
            if not has_objects:
                return Counts(pixels, None)
            for stitcher, shelf, side in zip(stitchers, shelves, self._object_sides, strict=False):
                stitcher.settle()
                _shelve_drawn(side, self.pair.grid, shelf)
            return Counts(pixels, tally_objects(shelves, self.pair.grid, work.map))

    @property
    def _object_sides(self) -> tuple[Labels, Labels]:
        return self.pair.true, self.outlines or self.pair.predicted

    def _block(self, window: Window) -> _Block:
        grid, none = self.pair.grid.window(window), len(self.classes)
        true = self._truth(grid)
        predicted = self._read(self.pair.predicted, grid, {each.code for each in self.classes})
        inside = None if self.pair.aoi is None else self.pair.aoi.mask(grid)
        size = [none + 1] * 2
        mask = None if inside is None else inside.view(np.uint8)
        # Float32 counts are exact up to 2**24, which is more than a block has.
        counts = cv2.calcHist([true, predicted], [0, 1], mask, size, [0, size[0], 0, size[1]])
        pixels = counts.astype(np.int64)
        if not self.protocol.two_classes:
            return _Block(pixels, None)
        if isinstance(self.pair.true.keys, DrawnKeys):
            pixels[0, none] = 0  # Polygons leave as background also what no image has shown.
        scored = (true != none) & ((predicted != none) | self.protocol.published)
        masks = [
            np.zeros_like(scored) if isinstance(side.keys, DrawnKeys) else classes == 1
            for side, classes in zip(self._object_sides, (true, predicted), strict=True)
        ]
        masks.append(scored if inside is None else scored & inside)
        if any(map(is_speckled, masks)):
            return _Block(pixels, None)
        return _Block(pixels, [outline(mask, window) for mask in masks])

    def _truth(self, grid: Grid) -> np.ndarray:
        protocol, radius = self.protocol, self.protocol.erosion
        labelled = {each.code for each in protocol.classes or self.classes} - {*protocol.unlabelled}
        true = self._read(self.pair.true, grid.padded(radius), labelled)
        return _eroded(true, radius, len(self.classes)) if radius else true

    def _read(self, side: Labels, grid: Grid, codes: Collection[int]) -> np.ndarray:
        """Indices into `classes`, and one more where the side has none of the `codes`."""
        places = {each.code: i for i, each in enumerate(self.classes) if each.code in codes}
        none = len(self.classes)
        table = np.full(UNLABELLED + 1, none, np.uint8)
        table[: len(side.classes)] = [places.get(each.code, none) for each in side.classes]
        return cv2.LUT(side.read(grid).values[..., 0], table)


def _eroded(classes: np.ndarray, radius: int, none: int) -> np.ndarray:
    """Without a margin of `radius`, and without the pixels that have another class so near."""
    steps = np.arange(-radius, radius + 1)
    disc = (steps[:, None] ** 2 + steps**2 <= radius**2).astype(np.uint8)
    lowest = cv2.erode(classes, disc)
    highest = cv2.dilate(np.where(classes == none, np.uint8(0), classes), disc)
    return np.where(lowest == highest, classes, np.uint8(none))[radius:-radius, radius:-radius]


def _shelve_drawn(side: Labels, grid: Grid, shelf: Shelf) -> None:
    """Shelve a vector layer's objects, in pixels."""
    if not isinstance(side.keys, DrawnKeys):
        return
    drawn = side.keys.polygons
    marked = side.legend.apply(drawn.keys) == 1
    for start in range(0, len(drawn), BATCH_SIZE):
        polygons = shapely.from_wkb(drawn.wkb.slice(start, BATCH_SIZE).to_numpy())
        polygons = polygons[marked[start : start + BATCH_SIZE]]
        moved = shapely.transform(polygons, lambda points: grid.to_pixels(points, drawn.crs))
        shelf.add(polygon_parts(repair(moved))[0])
