"""The ground under a surface model of any size, estimated tile by tile when first read."""

import io
import math
import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Hashable
from functools import partial
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from landtrace.scene.blunders import without_ringing
from landtrace.scene.grid import Grid
from landtrace.scene.ground import at_cell_centres, estimate_ground, lowest_of_four
from landtrace.scene.layer import Layer, Patch, blocks_touching, digest, shared_slices
from landtrace.scene.resample import resample
from landtrace.scene.surface import read_metres

CELL_M = 2.0
# In cells. A tile is estimated with one chunk around it, which is wider than any roof.
CHUNK = 128
TILE = 6 * CHUNK


class Ground:
    """A layer of ground elevation in metres, with no holes near the surface's data.

    Tiles are anchored to the surface, so a value does not depend on what else was read.
    """

    def __init__(self, surface: Layer, workdir: Path | None = None) -> None:
        self.surface, self.workdir = surface, workdir
        own = surface.grid.resolution or CELL_M
        self._pooled, self._shows_walls = own < 0.75 * CELL_M, own < 1.5 * CELL_M
        self.grid = surface.grid.at_resolution(max(CELL_M, own))
        self.paths = surface.paths
        self.fingerprint = digest("ground", surface.fingerprint)
        self._memos: dict[int, _Memo] = {}

    def __reduce__(self) -> tuple[type, tuple[Layer]]:
        return Ground, (self.surface,)  # what was computed, and where, stays on this machine

    def footprints(self) -> list[Grid]:
        """Where there may be ground."""
        return self.surface.footprints()

    def read(self, grid: Grid) -> Patch:
        """The ground on any grid."""
        return resample(self._read_window, self.grid, grid)

    def _read_window(self, window: Window) -> Patch:
        ground = self._assemble(window, self._chunk_of_ground)
        valid = np.isfinite(ground)
        return Patch(np.where(valid, ground, np.float32(0))[..., None], valid)

    def _assemble(self, window: Window, chunk_at: Callable[[Window], np.ndarray]) -> np.ndarray:
        values = np.full((window.height, window.width), np.nan, np.float32)
        for chunk in blocks_touching([window], self.grid, CHUNK):
            here, there = shared_slices(window, chunk)
            values[here] = chunk_at(chunk)[there]
        return values

    @property
    def _memo(self) -> _Memo:
        pid = os.getpid()  # a forked data loader must not share its parent's file
        return self._memos.get(pid) or self._memos.setdefault(pid, _Memo(self.workdir))

    def _chunk_of_ground(self, chunk: Window) -> np.ndarray:
        if ("ground", chunk) not in self._memo:
            [tile] = blocks_touching([chunk], self.grid, TILE)
            around = self.grid.clip(self.grid.window_of(self.grid.window(tile).padded(CHUNK)))
            # Threads that want the same tile share out the reading of it.
            for part in blocks_touching([around], self.grid, CHUNK):
                self._memo.once(("read", part), partial(self._read, part), wait=False)
            self._memo.once(("tile", tile), lambda: self._estimate(tile, around))
        return self._memo["ground", chunk]

    def _chunk_of_lowest(self, chunk: Window) -> np.ndarray:
        self._memo.once(("read", chunk), lambda: self._read(chunk))
        return self._memo["lowest", chunk]

    def _read(self, chunk: Window) -> None:
        grid = self.grid.window(chunk)
        values = read_metres(self.surface, grid.scaled(0.5) if self._pooled else grid)
        values = without_ringing(values) if self._shows_walls else values
        self._memo["lowest", chunk] = lowest_of_four(values) if self._pooled else values

    def _estimate(self, tile: Window, around: Window) -> None:
        values = self._assemble(around, self._chunk_of_lowest)
        rows, columns = (np.flatnonzero(np.isfinite(values).any(axis)) for axis in (1, 0))
        if len(rows):  # empty ground around a sheet costs nothing
            data = tuple(slice(max(at[0] - 2, 0), at[-1] + 3) for at in (rows, columns))
            ground = estimate_ground(values[data], self.grid.resolution or CELL_M)
            values[data] = at_cell_centres(ground) if self._pooled else ground
        for chunk in blocks_touching([tile], self.grid, CHUNK):
            self._memo["ground", chunk] = values[shared_slices(around, chunk)[0]]


class _Memo:
    """Arrays of float32 that threads compute once, in a file that goes with the process."""

    def __init__(self, folder: Path | None) -> None:
        place = None if folder is None else str(folder)
        self._file = tempfile.SpooledTemporaryFile(16 << 20, dir=place)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._places: dict[Hashable, tuple[int | None, tuple[int, ...]]] = {}
        self._running: dict[Hashable, threading.Lock] = {}
        self._done: set[Hashable] = set()

    def once(self, key: Hashable, action: Callable[[], None], wait: bool = True) -> None:
        """Run `action` unless it has been run. Without `wait`, not if it is running either."""
        running = self._running.setdefault(key, threading.Lock())
        if running.acquire(blocking=wait):
            try:
                if key not in self._done:
                    action()
                    self._done.add(key)
            finally:
                running.release()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._places

    def __setitem__(self, key: Hashable, values: np.ndarray) -> None:
        offset = None
        if not np.isnan(values).all():
            with self._lock:
                offset = self._file.seek(0, io.SEEK_END)
                self._file.write(values.tobytes())
        self._places[key] = offset, values.shape

    def __getitem__(self, key: Hashable) -> np.ndarray:
        offset, shape = self._places[key]
        if offset is None:
            return np.full(shape, np.nan, np.float32)
        with self._lock:
            self._file.seek(offset)
            return np.frombuffer(self._file.read(4 * math.prod(shape)), np.float32).reshape(shape)
