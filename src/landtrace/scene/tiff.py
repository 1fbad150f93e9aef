"""The byte layout of a Cloud Optimized GeoTIFF, for tiles that are already compressed.

GDAL's COG driver wants a finished raster to copy, and compresses all of it a second time. Here
GDAL only encodes the tags, in a file of one pixel; this module lays them out around our tiles.
"""

import struct
from collections.abc import Callable, Sequence
from typing import BinaryIO, NamedTuple

import numpy as np

Data = bytes | memoryview

_LONG, _LONG8 = 4, 16
_TYPE_BYTES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 8, 6: 1, 7: 1, 8: 2, 9: 4, 10: 8, 11: 4, 12: 8}
_SUBFILE_TYPE, _WIDTH, _HEIGHT, _TILE_OFFSETS, _TILE_BYTES = 254, 256, 257, 324, 325
# Georeferencing and GDAL's metadata, which overviews take from the full image.
_FULL_IMAGE_ONLY = {33550, 33922, 34264, 34735, 34736, 34737, 42112}
_CLASSIC_LIMIT = 2**32 - 2**24

# What GDAL reads after the header to learn that the file is a COG. Its length is even.
_PROMISES = (
    b"LAYOUT=IFDS_BEFORE_DATA\nBLOCK_ORDER=ROW_MAJOR\nBLOCK_LEADER=SIZE_AS_UINT4\n"
    b"BLOCK_TRAILER=LAST_4_BYTES_REPEATED\nKNOWN_INCOMPATIBLE_EDITION=NO\n "
)
_GHOST_AREA = b"GDAL_STRUCTURAL_METADATA_SIZE=%06d bytes\n" % len(_PROMISES) + _PROMISES


class Tag(NamedTuple):
    """The value of a TIFF tag: `length` items of type `kind`, little-endian."""

    kind: int
    length: int
    data: Data


class Level(NamedTuple):
    """The full image or an overview. `sizes` has the bytes of each tile, 0 where there is none."""

    width: int
    height: int
    sizes: np.ndarray
    read_tile: Callable[[int, int], bytes]


def read_tags(tiff: bytes) -> dict[int, Tag]:
    """The tags of the first image in a classic, little-endian TIFF."""
    (start,) = struct.unpack_from("<I", tiff, 4)
    (count,) = struct.unpack_from("<H", tiff, start)
    tags = {}
    for entry in range(start + 2, start + 2 + 12 * count, 12):
        code, kind, length, offset = struct.unpack_from("<HHII", tiff, entry)
        size = length * _TYPE_BYTES[kind]
        offset = offset if size > 4 else entry + 8
        tags[code] = Tag(kind, length, tiff[offset : offset + size])
    return tags


def write_tiff(file: BinaryIO, tags: dict[int, Tag], levels: Sequence[Level]) -> None:
    """Write the directories, then the tiles from the coarsest level to the full image."""
    big = sum(int(level.sizes.sum()) + 16 * level.sizes.size for level in levels) > _CLASSIC_LIMIT
    # The head's length does not depend on the offsets in it, so one dry run finds them.
    start = sum(map(len, _head(tags, levels, 0, big)))
    file.writelines(_head(tags, levels, start, big))
    for level in reversed(levels):
        for row, column in np.argwhere(level.sizes).tolist():
            tile = level.read_tile(row, column)
            file.write(struct.pack("<I", len(tile)) + tile + tile[-4:])


def _tile_offsets(levels: Sequence[Level], start: int, big: bool) -> list[np.ndarray]:
    """Only the entries of tiles that exist are touched, so empty ground takes no memory."""
    offsets: list[np.ndarray] = []
    for level in reversed(levels):
        present = np.flatnonzero(level.sizes)
        framed = level.sizes.ravel()[present].astype(np.int64) + 8
        offsets.insert(0, np.zeros(level.sizes.size, "<u8" if big else "<u4"))
        offsets[0][present] = start + np.cumsum(framed) - framed + 4
        start += int(framed.sum())
    return offsets


def _head(tags: dict[int, Tag], levels: Sequence[Level], start: int, big: bool) -> list[Data]:
    """The header and every directory, then the tile indexes, which a client reads only in part."""
    word, count = ("Q", "Q") if big else ("I", "H")
    size = struct.calcsize(word)
    head = bytearray(b"II+\0\x08\0\0\0" if big else b"II*\0")
    link = len(head)
    head += bytes(size) + _GHOST_AREA
    indexes: list[tuple[int, Data]] = []

    def point_here(pointer: int, beyond: int = 0) -> None:
        head.extend(bytes(len(head) % 2))
        struct.pack_into(f"<{word}", head, pointer, len(head) + beyond)

    for depth, offsets in enumerate(_tile_offsets(levels, start, big)):
        directory = _directory(tags, levels[depth], offsets, overview=depth > 0, big=big)
        point_here(link)
        head += struct.pack(f"<{count}", len(directory))
        values: list[tuple[int, Data]] = []
        for code, tag in sorted(directory.items()):
            head += struct.pack(f"<HH{word}", code, tag.kind, tag.length)
            if len(tag.data) > size:
                later = indexes if code in (_TILE_OFFSETS, _TILE_BYTES) else values
                later.append((len(head), tag.data))
            head += bytes(tag.data[:size]).ljust(size, b"\0")
        link = len(head)
        head += bytes(size)
        for pointer, data in values:
            point_here(pointer)
            head += data
    beyond = 0
    for pointer, data in indexes:
        point_here(pointer, beyond)
        beyond += len(data)
    return [bytes(head), *(data for _, data in indexes)]


def _directory(
    tags: dict[int, Tag], level: Level, offsets: np.ndarray, overview: bool, big: bool
) -> dict[int, Tag]:
    directory = tags | {
        _WIDTH: _numbers(level.width),
        _HEIGHT: _numbers(level.height),
        _TILE_OFFSETS: _numbers(offsets, _LONG8 if big else _LONG),
        _TILE_BYTES: _numbers(level.sizes),
    }
    if not overview:
        return directory
    directory[_SUBFILE_TYPE] = _numbers(1)
    return {code: tag for code, tag in directory.items() if code not in _FULL_IMAGE_ONLY}


def _numbers(values: np.ndarray | int, kind: int = _LONG) -> Tag:
    array = np.ravel(values).astype("<u8" if kind == _LONG8 else "<u4", copy=False)
    return Tag(kind, array.size, array.data.cast("B"))
