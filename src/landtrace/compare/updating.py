"""Matches a footprint layer to the roofs in an image, cell by cell, and keeps the account."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from rasterio.features import rasterize
from rasterio.windows import Window

from landtrace.compare.dates import Code
from landtrace.compare.ledger import Ledger
from landtrace.compare.offset import REACH, measure_offset, onto_roofs
from landtrace.compare.old_layer import to_pixels
from landtrace.compare.presence import Verdict, Witness
from landtrace.compare.roofs import Differences, Overlay
from landtrace.compare.shelf import Shapes, Shelf, surroundings, window_around
from landtrace.predict.work import Work
from landtrace.progress import task
from landtrace.scene.coregister import ShiftField
from landtrace.scene.features import Features, repair
from landtrace.scene.grid import Grid
from landtrace.scene.layer import Patch

_NOT_SEEN = 255
# Each footprint is sampled at up to a thousand points.
_JUDGED_AT_ONCE = 512
_CODES = {code.name.lower(): int(code) for code in Code if code} | {"not_seen": _NOT_SEEN}


def shelve_roofs(batches: Iterable[Features], shelf: Shelf, ledger: Ledger) -> None:
    """Keep traced buildings, numbered by their `id`."""
    for batch in batches:
        polygons = repair(to_pixels(batch.geometries, batch.crs, shelf.grid))
        shelf.add(Shapes(batch.table["id"].to_numpy(), polygons))
        ledger.note_roofs(batch.table)


@dataclass(frozen=True)
class Matcher:
    """The old footprints and the traced roofs of a scene."""

    footprints: Shelf
    roofs: Shelf
    witness: Witness
    min_area: float

    def run(self, ledger: Ledger, work: Work) -> ShiftField:
        """Write the status of every row into the ledger, and add the new ones. Gives the offset."""
        offset = measure_offset(self.footprints, self.witness.probabilities, work.map)
        judge = partial(self._verdicts, offset=offset)
        compare = partial(self._differences, offset=offset)
        for verdicts in _over("Checking footprints", self.footprints, judge, work):
            ledger.judge(verdicts)
        for found in _over("Finding new roofs", self.roofs, compare, work):
            ledger.amend(found)
        return offset

    def _verdicts(self, cell: Window, offset: ShiftField) -> list[Verdict]:
        moved = onto_roofs(self.footprints.owned_by(cell), offset)
        parts = np.array_split(np.arange(len(moved)), math.ceil(len(moved) / _JUDGED_AT_ONCE))
        return [each for part in parts for each in self.witness.verdicts(moved.take(part), cell)]

    def _differences(self, cell: Window, offset: ShiftField) -> Differences:
        metres = self.roofs.grid.resolution or 1.0
        own = self.roofs.owned_by(cell)
        near = window_around(own.polygons, math.ceil(2 * REACH / metres))
        footprints = onto_roofs(self.footprints.within(near), offset)
        # A footprint's other roofs, which tell a split from a loss, may lie further off.
        around = window_around(np.r_[own.polygons, footprints.polygons], 1)
        roofs = self.roofs.within(around.intersection(surroundings(cell)))
        return Overlay(roofs, footprints, self.witness, self.min_area).differences(own.numbers)


class StatusRaster:
    """The rows that are not unchanged, kept as they go by and then drawn on any grid."""

    def __init__(self, shelf: Shelf) -> None:
        self._shelf, self._rows = shelf, 0

    def watch(self, batches: Iterable[Features]) -> Iterator[Features]:
        """Yield the batches as they are."""
        for batch in batches:
            codes = np.array(
                [_CODES.get(each, 0) for each in batch.table["status"].to_pylist()], int
            )
            rows = np.flatnonzero(codes)
            polygons = repair(to_pixels(batch.geometries[rows], batch.crs, self._shelf.grid))
            self._shelf.add(Shapes((self._rows + rows) * 256 + codes[rows], polygons))
            self._rows += len(batch)
            yield batch

    def read(self, grid: Grid) -> Patch:
        """Change codes; a footprint that is not seen is not valid."""
        shapes = self._shelf.within(self._shelf.grid.window_of(grid))
        codes = np.zeros(grid.shape, np.uint8)
        if len(shapes):
            drawn = zip(shapes.polygons, (shapes.numbers % 256).tolist(), strict=True)
            rasterize(drawn, out=codes, transform=~self._shelf.grid.transform @ grid.transform)
        return Patch(codes[..., None], codes != _NOT_SEEN)


def _over[Result](
    title: str, shelf: Shelf, function: Callable[[Window], Result], work: Work
) -> Iterator[Result]:
    cells = shelf.cells()
    with task(title, len(cells)) as advance:
        for result in work.map(function, cells):
            yield result
            advance()
