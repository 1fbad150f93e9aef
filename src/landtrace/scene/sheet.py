"""One raster file as a layer. Each part is decoded once, by whichever thread needs it first."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from rasterio.windows import Window

from landtrace.scene.cache import Piece, piece_cache
from landtrace.scene.decode import Channels, decode, may_have_holes
from landtrace.scene.grid import Grid
from landtrace.scene.handles import with_dataset
from landtrace.scene.header import Header
from landtrace.scene.layer import Patch, WindowIndex, digest, shared_slices
from landtrace.scene.resample import resample, steps
from landtrace.scene.storage import PIECE

# From this factor on, a file's overviews are read in place of its pixels.
OVERVIEWS_FROM = 4
# Overviews of class codes may have been averaged, so they serve only for thumbnails.
_LABEL_OVERVIEWS_FROM = 32


@dataclass(frozen=True)
class Sheet:
    """Some channels of one file. With `nearest`, values are picked and never averaged."""

    header: Header
    channels: Channels
    nearest: bool = False

    @property
    def grid(self) -> Grid:
        """The file's own pixels."""
        return self.header.grid

    @property
    def dtype(self) -> np.dtype:
        """The type of the values that are read."""
        return np.dtype(np.uint8) if self.channels.value_range else self.header.dtype

    @cached_property
    def key(self) -> str:
        """Text that is the same for two sheets only if they decode to the same pixels."""
        return digest(self.header.stamp, self.header.nodata, self.channels)

    def empty(self, shape: tuple[int, int]) -> Patch:
        """A patch of this sheet's kind in which nothing is valid."""
        return Patch.empty(shape, len(self.channels.bands), self.dtype)

    def footprints(self) -> list[Grid]:
        """Where the file may hold data."""
        filled = self.header.storage.filled
        return [self.grid] if filled is None else [self.grid.window(w) for w in filled]

    def read(self, grid: Grid) -> Patch:
        """The values on any grid."""
        reduction = self._reduction_for(grid)
        return resample(
            partial(self.read_window, reduction=reduction),
            self.grid.scaled(reduction),
            grid,
            self.nearest,
            empty=self.empty,
            holds=partial(self._holds, reduction=reduction),
        )

    def read_window(self, window: Window, reduction: int = 1) -> Patch:
        """A window inside the file's grid, or inside that grid scaled by `reduction`."""
        shape = window.height, window.width
        values = np.zeros((*shape, len(self.channels.bands)), self.dtype)
        valid = self._filled(window, reduction)
        for place, piece in self._pieces(window, reduction):
            here, there = shared_slices(window, place)
            values[here] = piece.values[there]
            if piece.valid is not None:
                valid[here] &= piece.valid[there]
        return Patch(values, valid)

    def valid_window(self, window: Window) -> np.ndarray:
        """Which pixels of a window are valid, decoding them only if the file may have holes."""
        valid = self._filled(window, 1)
        if may_have_holes(self.header, self.channels):
            for place, piece in self._pieces(window, 1):
                if piece.valid is not None:
                    here, there = shared_slices(window, place)
                    valid[here] &= piece.valid[there]
        return valid

    def _reduction_for(self, grid: Grid) -> int:
        """The overview to read: at least twice as fine as `grid`, however it was made."""
        reductions = self.header.storage.reductions
        factor = min(steps(self.grid, grid)) * 1.001 if reductions else 1
        if factor < (_LABEL_OVERVIEWS_FROM if self.nearest else OVERVIEWS_FROM):
            return 1
        return max((r for r in reductions if r <= factor / 2), default=1)

    @cached_property
    def _index(self) -> WindowIndex:
        return WindowIndex(self.header.storage.filled or ())

    def _holds(self, window: Window, reduction: int) -> bool:
        if self.header.storage.filled is None:
            return True
        return bool(self._index.touching(_enlarged(window, reduction)))

    def _filled(self, window: Window, reduction: int) -> np.ndarray:
        """Which pixels of the window the file has written."""
        filled = self.header.storage.filled
        mask = np.full((window.height, window.width), filled is None)
        if filled is not None:
            for number in self._index.touching(_enlarged(window, reduction)):
                rows, columns = (
                    (start // reduction, -(-stop // reduction))
                    for start, stop in filled[number].toranges()
                )
                place = Window(columns[0], rows[0], columns[1] - columns[0], rows[1] - rows[0])
                mask[shared_slices(window, place)[0]] = True
        return mask

    def _pieces(self, window: Window, reduction: int) -> Iterator[tuple[Window, Piece]]:
        """The pieces under a window, with their places."""
        rows, columns = self.header.storage.unit
        if self.header.storage.striped:
            columns = 2 * PIECE
        (top, bottom), (left, right) = window.toranges()
        places = [
            Window(x, y, columns, rows)
            for y in range(top - top % rows, bottom, rows)
            for x in range(left - left % columns, right, columns)
        ]
        waiting = [place for place in places if self._holds(place, reduction)]
        # First what no other thread is decoding, so that threads share the work and rarely wait.
        for wait in (self.header.storage.sequential, True):
            places, waiting = waiting, []
            for place in places:
                if (piece := self._piece(place, reduction, wait)) is None:
                    waiting.append(place)
                else:
                    height, width = piece.values.shape[:2]
                    yield Window(place.col_off, place.row_off, width, height), piece

    def _piece(self, place: Window, reduction: int, wait: bool) -> Piece | None:
        """A piece from the cache or the file; None if another thread is on it and not `wait`."""
        cache, storage = piece_cache(), self.header.storage
        key = self.key, reduction, place.row_off, place.col_off
        if piece := cache.get(key):
            return piece
        lock = cache.decoding(key[: 1 if storage.sequential else 3 if storage.striped else 4])
        if not lock.acquire(blocking=wait):
            return None
        try:
            if piece := cache.get(key):
                return piece
            pieces = self._decode(place, reduction)
            for column, piece in pieces.items():
                cache.put((*key[:3], column), piece)
            return pieces[place.col_off]
        finally:
            lock.release()

    def _decode(self, place: Window, reduction: int) -> dict[int, Piece]:
        """The piece at `place`, and in a striped file all beside it, by their first column."""
        header, storage = self.header, self.header.storage
        unit = place
        if storage.striped:
            unit = Window(0, place.row_off, math.ceil(self.grid.width / reduction), place.height)
        window = self.grid.clip(_enlarged(unit, reduction))
        whole_file = (window.height, window.width) == self.grid.shape
        values, valid = with_dataset(
            header.location,
            lambda dataset: decode(dataset, header, self.channels, window, reduction),
            keep_as=None if whole_file else header.stamp,
        )
        pieces = {}
        for left in range(0, valid.shape[1], place.width):
            part = np.s_[:, left : left + place.width]
            holes = None if valid[part].all() else valid[part].copy()
            pieces[unit.col_off + left] = Piece(
                np.ascontiguousarray(values[part]), holes, storage.dear
            )
        return pieces


def _enlarged(window: Window, factor: int) -> Window:
    return Window(*(number * factor for number in window.flatten()))
