"""One or many sheets as one layer, with gaps between them and in any mix of CRS."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np
from rasterio.windows import Window, union

from landtrace.errors import InputError
from landtrace.scene.grid import Grid
from landtrace.scene.header import check_size
from landtrace.scene.kernels import pixels
from landtrace.scene.layer import Patch, WindowIndex, digest, shared_slices
from landtrace.scene.resample import pixel_map, resample, steps
from landtrace.scene.sheet import Sheet

# A sheet whose corners are this near the mosaic's pixel edges, in pixels, is copied unchanged.
_SNAP = 0.02
# From this factor on, each sheet is shrunk by itself, so that its overviews can serve.
_APART_FROM = 4

_Gaps = Callable[[Patch], np.ndarray]


class Raster:
    """A layer of the values in a file, or in a folder of sheets.

    Where sheets overlap, those on the mosaic's own grid come first, then the finer, then the first
    by name. `units`, `scale`, `offset`, `colormap` and `tags` are the first sheet's; scale and
    offset are not applied.
    """

    def __init__(self, name: str, sheets: Sequence[Sheet]) -> None:
        self.name = name
        self.sheets = list(sheets)
        first = self.sheets[0]
        self.count = len(first.channels.bands)
        self.dtype = np.result_type(*{sheet.dtype for sheet in sheets})
        self.nearest = first.nearest
        header = first.header
        self.units, self.scale, self.offset = header.units, header.scale, header.offset
        self.colormap, self.tags, self.nodata = header.colormap, header.tags, header.nodata[0]
        self.grid = first.grid if len(sheets) == 1 else _common_grid([s.grid for s in sheets])
        check_size(name, self.grid)
        copies = [_copy_window(self.grid, sheet.grid) for sheet in sheets]
        self._is_copy = [window is not None for window in copies]
        self._windows = [
            w or self.grid.window_of(s.grid) for w, s in zip(copies, sheets, strict=True)
        ]
        self._index = WindowIndex(self._windows)
        for sheet, window in zip(sheets, self._windows, strict=True):
            if not window.width:
                raise InputError(
                    f"{sheet.header.name} is too far from the other sheets to be drawn in their "
                    "CRS. Keep each region in a folder of its own."
                )

    @property
    def paths(self) -> list[str]:
        """The files behind the layer, sidecars included. URLs have lost their secrets."""
        return [file for sheet in self.sheets for file in sheet.header.files]

    @cached_property
    def fingerprint(self) -> str:
        """Text that changes when the files, or what is declared about them, do."""
        grids = [sheet.grid for sheet in self.sheets]
        places = [(tuple(g.transform), g.crs and g.crs.wkt, g.declared_pixel_size) for g in grids]
        return digest([sheet.key for sheet in self.sheets], places, self.nearest)

    def footprints(self) -> list[Grid]:
        """Where the layer may hold data."""
        return [grid for sheet in self.sheets for grid in sheet.footprints()]

    def read(self, grid: Grid) -> Patch:
        """The values on any grid; 0 where they are not valid."""
        if len(self.sheets) == 1:
            return self.sheets[0].read(grid)
        return self._combine(
            grid, Sheet.read, Sheet.read_window, self._empty, self.nearest, self._gaps
        )

    def read_valid(self, grid: Grid) -> np.ndarray:
        """Whether the pixel under each centre of `grid` is valid, decoding no more than needed."""

        def empty(shape: tuple[int, int]) -> Patch:
            return Patch.empty(shape, 1, np.uint8)

        def read_window(sheet: Sheet, window: Window) -> Patch:
            valid = sheet.valid_window(window)
            return Patch(np.zeros((*valid.shape, 1), np.uint8), valid)

        def read(sheet: Sheet, grid: Grid) -> Patch:
            return resample(lambda w: read_window(sheet, w), sheet.grid, grid, True, empty=empty)

        if len(self.sheets) == 1:
            return read(self.sheets[0], grid).valid
        return self._combine(grid, read, read_window, empty, True, _holes).valid

    def _gaps(self, patch: Patch) -> np.ndarray:
        """Where a sheet gives way to the next."""
        return _holes(patch)

    def _empty(self, shape: tuple[int, int]) -> Patch:
        return Patch.empty(shape, self.count, self.dtype)

    def _combine(
        self,
        grid: Grid,
        read: Callable[[Sheet, Grid], Patch],
        read_window: Callable[[Sheet, Window], Patch],
        empty: Callable[[tuple[int, int]], Patch],
        nearest: bool,
        gaps: _Gaps,
    ) -> Patch:
        """Join the sheets that share the mosaic's pixels before resampling, and others after."""

        def copies(window: Window) -> list[int]:
            return [number for number in self._index.touching(window) if self._is_copy[number]]

        def joined(window: Window) -> Patch:
            whole = empty((window.height, window.width))
            for number in copies(window):
                here, there = shared_slices(window, self._windows[number])
                part = partial(read_window, self.sheets[number], Window.from_slices(*there))
                _fill(whole, here, part, gaps)
            return whole

        rest = self._index.touching(self.grid.window_of(grid))
        if max(steps(self.grid, grid)) * 1.001 < _APART_FROM:
            whole = resample(
                joined, self.grid, grid, nearest, empty=empty, holds=lambda w: bool(copies(w))
            )
            rest = [number for number in rest if not self._is_copy[number]]
        else:
            whole = empty(grid.shape)
        for number in sorted(rest, key=self._rank):
            window = grid.clip(grid.window_of(self.sheets[number].grid))
            part = partial(read, self.sheets[number], grid.window(window))
            _fill(whole, window.toslices(), part, gaps)
        return whole

    def _rank(self, number: int) -> float:
        return 0 if self._is_copy[number] else _rough(self.sheets[number].grid.resolution or 1)


def _holes(patch: Patch) -> np.ndarray:
    return ~patch.valid


def _fill(whole: Patch, where: tuple[slice, slice], read: Callable[[], Patch], gaps: _Gaps) -> None:
    """Put a sheet into the gaps of `whole`. It is read only if there are any."""
    values, valid = whole.values[where], whole.valid[where]
    if not valid.size:
        return
    if not valid.any():
        values[:], valid[:] = read()
    elif (wanted := gaps(Patch(values, valid))).any():
        part = read()
        new = part.values.astype(values.dtype, copy=False)
        better = part.valid & ~(valid & gaps(part))
        np.copyto(pixels(values), pixels(new), where=wanted & better)
        valid |= part.valid


def _rough(number: float) -> float:
    return float(f"{number:.2g}")


def _common_grid(grids: list[Grid]) -> Grid:
    """A grid around all the sheets, with the CRS and pixels of the kind that has most pixels."""
    kinds = [(grid.crs and grid.crs.wkt, _rough(grid.resolution or 1)) for grid in grids]
    weights: Counter[object] = Counter()
    for kind, grid in zip(kinds, grids, strict=True):
        weights[kind] += grid.width * grid.height
    model = grids[kinds.index(max(kinds, key=weights.__getitem__))].north_up()
    return model.window(union(*(_copy_window(model, g) or model.window_of(g) for g in grids)))


def _copy_window(mosaic: Grid, sheet: Grid) -> Window | None:
    """Where the sheet lies in the mosaic, if their pixels are the same."""
    matrix = pixel_map(mosaic, sheet)
    if matrix is None:
        return None
    left, top = round(matrix.c), round(matrix.f)
    drift = max(abs(matrix.a - 1), abs(matrix.e - 1), abs(matrix.b), abs(matrix.d))
    if max(abs(matrix.c - left), abs(matrix.f - top), drift * max(sheet.shape)) > _SNAP:
        return None
    return Window(left, top, sheet.width, sheet.height)
