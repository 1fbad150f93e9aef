"""One raster file as a layer. Each part is decoded once, by whichever thread needs it first."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from rasterio.io import DatasetReader
from rasterio.windows import Window

from landtrace.scene.cache import Piece, piece_cache
from landtrace.scene.decode import Channels, decode, decode_unopened, has_holes_in_values
from landtrace.scene.grid import TOLERANCE, Grid
from landtrace.scene.handles import with_dataset
from landtrace.scene.header import Header
from landtrace.scene.kernels import masked
from landtrace.scene.layer import Patch, WindowIndex, digest, shared_slices
from landtrace.scene.resample import pixel_map, resample, steps
from landtrace.scene.storage import STRIP_PIECE

# Overviews of class codes may have been averaged, so they serve only for thumbnails.
_LABEL_OVERVIEWS_FROM = 32
# Neighbouring reads are taken to share up to this many pixels.
_OVERLAP = 128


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
        return np.dtype(np.uint8) if self.channels.tone else self.header.dtype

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
        storage = self.header.storage
        allocate = np.empty if storage.filled is None else np.zeros
        values = allocate((window.height, window.width, len(self.channels.bands)), self.dtype)
        valid = self._filled(window, reduction)
        for place, piece in self._pieces(self._places(window, reduction), reduction):
            here, there = shared_slices(window, place)
            values[here] = piece.values[there]
            if piece.valid is not None:
                valid[here] &= piece.valid[there]
            # Windows move right and down, so only those two edges are read again.
            left_over = min(window.height - here[0].stop, window.width - here[1].stop)
            if left_over >= _OVERLAP and not storage.striped:
                piece_cache().spend(self._key(place, reduction))
        return Patch(values, valid) if storage.filled is None else masked(values, valid)

    def valid_window(self, window: Window) -> np.ndarray:
        """Which pixels of a window are valid. It decodes only what may have holes not yet seen."""
        valid = self._filled(window, 1)
        if has_holes_in_values(self.header, self.channels):
            for place in self._places(window, 1):
                known = piece_cache().get_valid(self._key(place, 1), (place.height, place.width))
                holes = next(self._pieces([place], 1))[1].valid if known is None else known
                if isinstance(holes, np.ndarray):
                    here, there = shared_slices(window, place)
                    valid[here] &= holes[there]
        elif self.header.has_mask:
            valid &= self._with_dataset(lambda dataset: dataset.read_masks(1, window=window)) > 0
        return valid

    def _reduction_for(self, grid: Grid) -> int:
        """The overview to read: at least twice as fine as `grid`, however it was made."""
        storage = self.header.storage
        factor = min(steps(self.grid, grid)) * 1.001 if storage.reductions else 1
        if factor < 2 or (self.nearest and factor < _LABEL_OVERVIEWS_FROM):
            return 1
        usable = [r for r in storage.reductions if r <= factor / 2]
        matrix = pixel_map(self.grid, grid)
        if matrix is not None and not has_holes_in_values(self.header, self.channels):
            # JPEG's own reduction is a true mean, so it may go all the way if pixels line up.
            terms = np.array(matrix[:6])
            usable += [
                r
                for r in storage.jpeg_reductions
                if np.abs(terms - r * np.rint(terms / r)).max() < TOLERANCE
            ]
        return max(usable, default=1)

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

    def _places(self, window: Window, reduction: int) -> list[Window]:
        """The windows of the pieces under a window."""
        rows, columns = self.header.storage.unit
        if self.header.storage.striped:
            columns = STRIP_PIECE
        height, width = (-(-size // reduction) for size in self.grid.shape)
        (top, bottom), (left, right) = window.toranges()
        places = (
            Window(x, y, min(columns, width - x), min(rows, height - y))
            for y in range(top - top % rows, bottom, rows)
            for x in range(left - left % columns, right, columns)
        )
        return [place for place in places if self._holds(place, reduction)]

    def _key(self, place: Window, reduction: int) -> tuple[str, int, int, int]:
        return self.key, reduction, place.row_off, place.col_off

    def _pieces(self, places: list[Window], reduction: int) -> Iterator[tuple[Window, Piece]]:
        """First those that no other thread is decoding, so that threads share the work."""
        busy = []
        for place in places:
            if piece := self._piece(place, reduction, wait=self.header.storage.sequential):
                yield place, piece
            else:
                busy.append(place)
        for place in busy:
            if piece := self._piece(place, reduction, wait=True):
                yield place, piece

    def _piece(self, place: Window, reduction: int, wait: bool) -> Piece | None:
        """A piece from the cache or the file; None if another thread is on it and not `wait`."""
        cache, storage, key = piece_cache(), self.header.storage, self._key(place, reduction)
        if piece := cache.get(key):
            return piece
        # One thread at a time has a sequential file, a row of strips, or a tile.
        lock = cache.decoding(key[: 1 if storage.sequential else 3 if storage.striped else 4])
        if not lock.acquire(blocking=wait):
            return None
        try:
            return cache.get(key) or self._decode(place, reduction)
        finally:
            lock.release()

    def _decode(self, wanted: Window, reduction: int) -> Piece:
        """Decode and keep a piece, and in a striped file all those beside it."""
        cache, header, unit = piece_cache(), self.header, wanted
        if header.storage.striped:
            columns = header.storage.unit[1]
            left = wanted.col_off - wanted.col_off % columns
            width = min(columns, -(-self.grid.width // reduction) - left)
            unit = Window(left, wanted.row_off, width, wanted.height)
        window = self.grid.clip(_enlarged(unit, reduction))
        values, valid = decode_unopened(header, self.channels, reduction) or self._with_dataset(
            lambda d: decode(d, header, self.channels, window, reduction)
        )
        pieces = {}
        for place in self._places(unit, reduction):
            part = shared_slices(unit, place)[0]
            holes = None if valid[part].all() else valid[part].copy()
            pieces[place] = Piece(np.ascontiguousarray(values[part]), holes, header.storage.dear)
            cache.put(self._key(place, reduction), pieces[place])
            if reduction == 1 and has_holes_in_values(header, self.channels):
                cache.put_valid(self._key(place, reduction), holes)
        return pieces[wanted]

    def _with_dataset[T](self, use: Callable[[DatasetReader], T]) -> T:
        rows, columns = self.header.storage.unit
        one_piece = self.grid.height <= rows and self.grid.width <= columns
        header = self.header
        keep_as = None if one_piece else header.stamp
        return with_dataset(
            header.location, use, keep_as, header.remote, **header.storage.open_options
        )


def _enlarged(window: Window, factor: int) -> Window:
    return Window(*(number * factor for number in window.flatten()))
