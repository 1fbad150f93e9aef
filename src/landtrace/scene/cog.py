"""Writes a Cloud Optimized GeoTIFF block by block, with overviews, in bounded memory."""

import io
import math
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import IO, Any
from xml.etree.ElementTree import Element, SubElement, fromstring, tostring

import numpy as np
from affine import Affine
from rasterio.crs import CRS
from rasterio.errors import NotGeoreferencedWarning
from rasterio.io import MemoryFile
from rasterio.windows import Window
from zlib_ng import zlib_ng

from landtrace.scene.classes import LandClass
from landtrace.scene.grid import Grid
from landtrace.scene.tiff import Level, Tag, read_tags, write_tiff

TILE = 512
BLOCK = 2 * TILE
"""A good size for the windows given to `write_cog`. Any multiple of `TILE` will do."""
_GEO_KEYS, _GDAL_METADATA = 34735, 42112
# The name, type and usage of an attribute table's columns, in GDAL's codes.
_COLUMNS = ("value", 0, 5), ("name", 2, 2), ("red", 0, 6), ("green", 0, 7), ("blue", 0, 8)

Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]
_Tile = tuple[int, int, bytes]

# A picture with no place on the ground gives a result with none.
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning, module="rasterio")


@dataclass(frozen=True)
class Bands:
    """What the pixels of a raster are. There is one band for each of `names`."""

    dtype: str
    nodata: float
    names: tuple[str, ...]
    classes: tuple[LandClass, ...] = ()
    unit: str | None = None
    task: str | None = None
    """The job that made a class raster, so that `evaluate` knows how to read its codes."""

    @classmethod
    def of_classes(cls, classes: Iterable[LandClass], task: str | None = None) -> Bands:
        """One band of class codes, in the smallest type with a value to spare for nodata."""
        classes = tuple(classes)
        codes = {each.code for each in classes}
        for dtype in ("uint8", "uint16", "int32"):
            limits = np.iinfo(dtype)
            spare = next(code for code in range(limits.max, -2, -1) if code not in codes)
            if limits.min <= min(*codes, spare) and max(codes) <= limits.max:
                return cls(dtype, spare, ("class",), classes, task=task)
        raise ValueError(f"Class codes must fit in 32 bits: {sorted(codes)}")

    @classmethod
    def of_floats(cls, *names: str, unit: str | None = None, nodata: float = -9999.0) -> Bands:
        """Bands of float32."""
        return cls("float32", nodata, names, unit=unit)


def write_cog(
    path: Path,
    grid: Grid,
    windows: Iterable[Window],
    compute_block: Callable[[Window], np.ndarray],
    bands: Bands,
    map: Map = map,
) -> None:
    """Write `compute_block(window)`, as (rows, columns[, bands]), for each of the windows.

    The windows are blocks of `grid` whose size is a multiple of `TILE`; ground outside them is
    nodata and takes no space. `map` may run blocks on threads. Jobs write to a staged `path`.
    """
    tags = _tags(grid.transform, grid.crs, bands)
    sizes = [(grid.width, grid.height)]
    while max(sizes[-1]) > TILE:
        sizes.append((math.ceil(sizes[-1][0] / 2), math.ceil(sizes[-1][1] / 2)))
    with tempfile.SpooledTemporaryFile(16 << 20, dir=str(path.parent)) as spool:
        levels = [_Tiles(width, height, bands, spool) for width, height in sizes]
        for tiles in map(lambda window: levels[0].cut(window, compute_block(window)), windows):
            levels[0].keep(tiles)
        for finer, coarser in pairwise(levels):
            parents = np.unique(np.argwhere(finer.sizes) // 2, axis=0).tolist()
            coarser.keep(map(finer.shrink, parents))
        with path.open("wb") as file:
            layout = [Level(each.width, each.height, each.sizes, each.read) for each in levels]
            write_tiff(file, tags, layout)
    if grid.crs and _GEO_KEYS not in tags:  # Some projections have no GeoTIFF code.
        crs = Element("SRS")
        crs.text = grid.crs.to_wkt(version="WKT2_2019")
        _add_to_sidecar(path, crs)


def write_class_names(path: Path, classes: Sequence[LandClass]) -> None:
    """Name the classes of the raster at `path` for programs whose GDAL is older than 3.12."""
    names = {each.code: each.name for each in classes}
    if min(names) < 0 or max(names) > np.iinfo(np.uint16).max:
        return  # The list is indexed by code.
    band = Element("PAMRasterBand", band="1")
    categories = SubElement(band, "CategoryNames")
    for code in range(max(names) + 1):
        SubElement(categories, "Category").text = names.get(code, "")
    _add_to_sidecar(path, band)


def _add_to_sidecar(path: Path, element: Element) -> None:
    """Put into GDAL's `.aux.xml` what a GeoTIFF has no tag for."""
    sidecar = Path(f"{path}.aux.xml")
    root = fromstring(sidecar.read_bytes()) if sidecar.exists() else Element("PAMDataset")
    root.append(element)
    sidecar.write_bytes(tostring(root, encoding="utf-8"))


class _Tiles:
    """The compressed tiles of one level, kept in a file that all levels share."""

    _lock = threading.Lock()

    def __init__(self, width: int, height: int, bands: Bands, spool: IO[bytes]) -> None:
        self.width, self.height, self.bands, self.spool = width, height, bands, spool
        self.sizes = np.zeros((math.ceil(height / TILE), math.ceil(width / TILE)), np.uint32)
        self.offsets = np.zeros(self.sizes.shape, np.int64)

    def cut(self, window: Window, values: np.ndarray) -> list[_Tile]:
        """Compress a block into tiles."""
        if window.row_off % TILE or window.col_off % TILE:
            raise ValueError(f"{window} does not start at the corner of a {TILE} px tile")
        values = values.reshape(window.height, window.width, len(self.bands.names))
        tiles = []
        for top in range(0, window.height, TILE):
            for left in range(0, window.width, TILE):
                part = values[top : top + TILE, left : left + TILE]
                if part.shape[:2] != (TILE, TILE):
                    part, inside = self._blank(), part
                    part[: inside.shape[0], : inside.shape[1]] = inside
                row, column = (window.row_off + top) // TILE, (window.col_off + left) // TILE
                tiles.append((row, column, self._compress(part)))
        return tiles

    def shrink(self, parent: Sequence[int]) -> _Tile:
        """A tile of the next level: every second pixel of the four tiles below it."""
        row, column = parent
        tile, half = self._blank(), TILE // 2
        present = self.sizes[2 * row : 2 * row + 2, 2 * column : 2 * column + 2]
        for down, across in np.argwhere(present).tolist():
            packed = self.read(2 * row + down, 2 * column + across)
            raw = zlib_ng.decompress(packed, bufsize=tile.nbytes)
            child = np.frombuffer(raw, tile.dtype).reshape(tile.shape)
            quarter = tile[down * half : (down + 1) * half, across * half : (across + 1) * half]
            quarter[:] = child[::2, ::2]
        return row, column, self._compress(tile)

    def keep(self, tiles: Iterable[_Tile]) -> None:
        """Add tiles to the level."""
        for row, column, packed in tiles:
            with self._lock:
                self.offsets[row, column] = self.spool.seek(0, io.SEEK_END)
                self.sizes[row, column] = self.spool.write(packed)

    def read(self, row: int, column: int) -> bytes:
        """A compressed tile."""
        with self._lock:
            self.spool.seek(int(self.offsets[row, column]))
            return self.spool.read(int(self.sizes[row, column]))

    def _blank(self) -> np.ndarray:
        return np.full((TILE, TILE, len(self.bands.names)), self.bands.nodata, self.bands.dtype)

    def _compress(self, tile: np.ndarray) -> bytes:
        tile = np.ascontiguousarray(tile, self.bands.dtype)
        # Class maps are runs of equal bytes: looking for nothing else is both faster and smaller.
        strategy = zlib_ng.Z_RLE if tile.itemsize == 1 else zlib_ng.Z_DEFAULT_STRATEGY
        packer = zlib_ng.compressobj(level=2, strategy=strategy)
        return packer.compress(tile.data) + packer.flush()


@lru_cache(maxsize=4)  # The tiles of a batch share their tags.
def _tags(transform: Affine, crs: CRS | None, bands: Bands) -> dict[int, Tag]:
    """The tags that GDAL gives such a raster."""
    with MemoryFile() as memory:
        with memory.open(
            driver="GTiff",
            width=1,
            height=1,
            count=len(bands.names),
            dtype=bands.dtype,
            nodata=bands.nodata,
            crs=crs,
            transform=None if crs is None and transform.is_identity else transform,
            tiled=True,
            blockxsize=TILE,
            blockysize=TILE,
            compress="deflate",
            interleave="pixel",
            endianness="little",
            sparse_ok=True,
        ) as template:
            template.descriptions = bands.names
            template.units = [bands.unit or ""] * len(bands.names)
            template.update_tags(**{f"CLASS_{each.code}": each.name for each in bands.classes})
            if bands.task:
                template.update_tags(LANDTRACE_TASK=bands.task)
            if bands.classes and bands.dtype != "int32":
                colors = {each.code: tuple(bytes.fromhex(each.color[1:])) for each in bands.classes}
                template.write_colormap(1, colors)
        tags = read_tags(memory.read())
    if bands.classes:
        tags[_GDAL_METADATA] = _with_attribute_table(tags[_GDAL_METADATA], bands.classes)
    return tags


def _with_attribute_table(metadata: Tag, classes: Sequence[LandClass]) -> Tag:
    """Add the table that QGIS makes its legend from. It would list the palette's every entry."""
    item = Element("Item", name="DEFAULT_RASTER_ATTRIBUTE_TABLE", sample="0", role="rat")
    table = SubElement(item, "GDALRasterAttributeTable", tableType="thematic")
    for index, column in enumerate(_COLUMNS):
        definition = SubElement(table, "FieldDefn", index=str(index))
        for key, value in zip(("Name", "Type", "Usage"), column, strict=True):
            SubElement(definition, key).text = str(value)
    for index, each in enumerate(classes):
        row = SubElement(table, "Row", index=str(index))
        for value in each.code, each.name, *bytes.fromhex(each.color[1:]):
            SubElement(row, "F").text = str(value)
    # GDAL writes characters that no other parser takes, and a NUL would end the tag.
    start, end, rest = bytes(metadata.data).rpartition(b"</GDALMetadata>")
    data = start + tostring(item, encoding="utf-8").replace(b"\0", b"") + end + rest
    return Tag(metadata.kind, len(data), data)
