"""Blocks of bytes on disk: written one at a time, kept across a kill, and read as one layer.

A block's file is its channels one after another, then its mask in bits unless all of it is
valid, then a checksum. A block in which nothing is valid is the checksum alone. Nothing is
compressed: later stages read each block several times, and take only the rows that they need.
"""

import errno
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from io import FileIO
from pathlib import Path

import cv2
import numpy as np
from rasterio.windows import Window
from zlib_ng import zlib_ng

from landtrace.predict.work import Work
from landtrace.progress import task
from landtrace.scene.grid import Grid
from landtrace.scene.kernels import interleaved
from landtrace.scene.layer import Patch, WindowIndex, digest, shared_slices
from landtrace.scene.resample import resample

_SUFFIX = ".block"
_CHECKSUM_BYTES = 4


def pack(planes: np.ndarray, valid: np.ndarray) -> bytes:
    """The file of a block of (channels, rows, columns) of uint8."""
    parts = [np.ascontiguousarray(planes, np.uint8)]
    if not valid.all():
        parts.append(np.packbits(valid, axis=1))
    checksum = 0
    for part in parts:
        checksum = zlib_ng.crc32(part.data, checksum)
    return b"".join([*(part.data for part in parts), checksum.to_bytes(_CHECKSUM_BYTES)])


NOTHING = bytes(_CHECKSUM_BYTES)
"""The file of a block in which nothing is valid."""


@dataclass(frozen=True)
class BlockLayer:
    """A `Layer` of uint8 made of the blocks at `windows`.

    Their files' paths start with `prefix`. Where blocks overlap, the later one counts; with
    `additive`, each holds a share of the value.
    """

    grid: Grid
    prefix: Path
    windows: Sequence[Window]
    count: int
    additive: bool = False
    only: int | None = None
    masked: bool = True

    @property
    def paths(self) -> list[str]:
        """No file of the user's is behind the layer."""
        return []

    @property
    def fingerprint(self) -> str:
        """The prefix is named for what the blocks were made from."""
        return digest(self.prefix.name, self.only, self.masked)

    def footprints(self) -> list[Grid]:
        """The blocks that hold anything."""
        held = (w for w in self.windows if self._path(w).stat().st_size > _CHECKSUM_BYTES)
        return [self.grid.window(window) for window in held]

    def channel(self, index: int) -> BlockLayer:
        """One channel, which costs less to read than all."""
        return replace(self, only=index)

    def unmasked(self) -> BlockLayer:
        """The same values, valid wherever a block has any: for use with a finer mask."""
        return replace(self, masked=False)

    def read(self, grid: Grid) -> Patch:
        """The values on any grid."""
        return resample(self.read_window, self.grid, grid)

    def read_window(self, window: Window) -> Patch:
        """The values in a window of the layer's own grid."""
        channels = range(self.count) if self.only is None else [self.only]
        planes = np.zeros((len(channels), window.height, window.width), np.uint8)
        valid = np.zeros((window.height, window.width), bool)
        for block in self._blocks_in(window):
            target, (rows, columns) = shared_slices(window, block)
            with self._path(block).open("rb", buffering=0) as file:
                size = file.seek(0, 2) - _CHECKSUM_BYTES
                if not size:
                    continue
                area = block.height * block.width
                for plane, channel in zip(planes, channels, strict=True):
                    part = _read_rows(file, channel * area, block.width, rows)
                    if self.additive:
                        plane[target] = cv2.add(plane[target], part[:, columns])
                    else:
                        plane[target] = part[:, columns]
                if self.masked and size > self.count * area:
                    bits = _read_rows(file, self.count * area, (block.width + 7) // 8, rows)
                    valid[target] |= np.unpackbits(bits, axis=1).view(bool)[:, columns]
                else:
                    valid[target] = True
        return Patch(interleaved(list(planes)), valid)

    def all_valid(self, window: Window) -> bool:
        """A quick test, from the files' sizes, that never says yes of a window with a gap."""
        covered = np.zeros((window.height, window.width), bool)
        for block in self._blocks_in(window):
            size = self._path(block).stat().st_size - _CHECKSUM_BYTES
            if size == self.count * block.height * block.width:
                covered[shared_slices(window, block)[0]] = True
        return bool(covered.all())

    def has(self, window: Window) -> bool:
        """Whether an earlier run left this block. One that a power cut spoiled does not count."""
        try:
            packed = memoryview(self._path(window).read_bytes())
        except FileNotFoundError:
            return False
        checksum = zlib_ng.crc32(packed[:-_CHECKSUM_BYTES]).to_bytes(_CHECKSUM_BYTES)
        return packed[-_CHECKSUM_BYTES:] == checksum

    def put(self, window: Window, packed: bytes) -> None:
        """Keep a block that `pack` made."""
        partial = self.prefix.with_name(f"{threading.get_ident()}.partial")
        partial.write_bytes(packed)
        partial.replace(self._path(window))

    def _path(self, window: Window) -> Path:
        return self.prefix.with_name(
            f"{self.prefix.name}-{window.row_off}_{window.col_off}{_SUFFIX}"
        )

    def _blocks_in(self, window: Window) -> list[Window]:
        return [self.windows[index] for index in self._index.touching(window)]

    @cached_property
    def _index(self) -> WindowIndex:
        return WindowIndex(self.windows)


def store(
    work: Work,
    key: str,
    grid: Grid,
    windows: Sequence[Window],
    compute: Callable[[Window], Patch],
    channels: int,
    title: str,
) -> BlockLayer:
    """Compute and keep a uint8 patch for each window, but for those that an earlier run left.

    `key` is a fingerprint of everything that the patches depend on.
    """
    layer = BlockLayer(grid, work.folder / digest(key, grid, windows), windows, channels)

    def fill(window: Window) -> None:
        if not layer.has(window):
            values, valid = compute(window)
            layer.put(window, pack(np.moveaxis(values, -1, 0), valid) if valid.any() else NOTHING)

    with task(title, len(windows)) as advance:
        for _ in work.map(fill, windows):
            advance()
    return layer


def holds_blocks(folder: Path) -> bool:
    """Whether a work folder has anything that another run could go on from."""
    return any(path.stat().st_size > _CHECKSUM_BYTES for path in folder.glob(f"*{_SUFFIX}"))


def _read_rows(file: FileIO, start: int, width: int, rows: slice) -> np.ndarray:
    part = np.empty((rows.stop - rows.start, width), np.uint8)
    file.seek(start + rows.start * width)
    if file.readinto(part.data) != part.size:
        raise OSError(errno.EIO, "A work file was changed while the job ran", file.name)
    return part
