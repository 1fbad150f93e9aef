"""How a file stores its pixels, which decides the cheapest way to read them."""

import math
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rasterio
from rasterio.errors import RasterioIOError
from rasterio.io import DatasetReader
from rasterio.windows import Window

from landtrace import limits
from landtrace.errors import InputError

# Pixels are decoded and kept in pieces of about this side.
PIECE = 512
# The width of the pieces that strips are cut into.
STRIP_PIECE = 1024
# Full-width rows are decoded about this many bytes at a time.
_STRIP_BYTES = 8 * 2**20
# A GeoTIFF with fewer pixels is not searched for blocks that were never written.
_SPARSE_FROM = 2**28


@dataclass(frozen=True)
class Storage:
    """A file's layout.

    `unit` is the (rows, columns) to decode at once. `reductions` are the factors that the file
    can be read at without decoding every pixel, and `jpeg_reductions` those at which `scene.jpeg`
    decodes it, and `small_jpeg` says that it does so whole. `sequential` files decode from the top
    only, and `dear` ones slowly.
    `filled` lists the windows that hold data, where much of the file may hold none.
    """

    unit: tuple[int, int]
    striped: bool
    sequential: bool
    dear: bool
    reductions: tuple[int, ...]
    jpeg_reductions: tuple[int, ...]
    small_jpeg: bool
    filled: tuple[Window, ...] | None
    open_options: dict[str, str]


def describe_storage(dataset: DatasetReader, name: str, raw: bool) -> Storage:
    """Find how to read the file, or refuse it. `raw` says that we can fetch its bytes."""
    tiff = dataset.driver == "GTiff"
    jpeg_tiles = tiff and "JPEG" in _compression(dataset)
    # Looking up the CRS is three quarters of the time of opening a GeoTIFF again.
    alone = tiff and len(dataset.files) == 1
    with _stored(dataset) as stored:
        unit, striped = _unit(stored, name)
        # GDAL shows one long strip as single rows, which have no place of their own in the file.
        in_rows = stored.block_shapes[0] == (1, dataset.width)
        sequential = in_rows and not (stored.driver == "GTiff" and block_place(stored, 0, 1))
        dear = striped or stored.driver.startswith("JP2")
    colour_jpeg = raw and dataset.dtypes == ("uint8",) * 3 and _colour_space(dataset) == "YCbCr"
    small_jpeg = colour_jpeg and dataset.driver == "JPEG" and max(dataset.shape) <= 4 * PIECE
    overviews = () if small_jpeg else _overviews(dataset)
    # JPEG decodes straight to a half, a quarter or an eighth.
    scalable = (small_jpeg or jpeg_tiles) and not overviews
    return Storage(
        unit=dataset.shape if small_jpeg else unit,
        striped=striped,
        sequential=sequential,
        dear=dear,
        reductions=(2, 4, 8) if scalable else overviews,
        jpeg_reductions=(1, 2, 4, 8)[: 4 if scalable else 1]
        if small_jpeg or (colour_jpeg and jpeg_tiles)
        else (),
        small_jpeg=small_jpeg,
        filled=_filled(dataset),
        open_options={"driver": "GTiff", "GEOREF_SOURCES": "NONE"} if alone else {},
    )


def _stored(dataset: DatasetReader) -> AbstractContextManager[DatasetReader]:
    """The dataset that holds the pixels: itself, or for a VRT its last source on a disk."""
    if dataset.driver == "VRT" and len(dataset.files) > 1 and Path(dataset.files[-1]).is_file():
        with suppress(RasterioIOError):
            return rasterio.open(dataset.files[-1])
    return nullcontext(dataset)


def _compression(dataset: DatasetReader) -> str:
    return dataset.tags(ns="IMAGE_STRUCTURE").get("COMPRESSION", "")


def _colour_space(dataset: DatasetReader) -> str:
    return dataset.tags(ns="IMAGE_STRUCTURE").get("SOURCE_COLOR_SPACE", "")


def _unit(dataset: DatasetReader, name: str) -> tuple[tuple[int, int], bool]:
    """The rows and columns to decode at once, and whether they are wide strips."""
    rows, columns = dataset.block_shapes[0]
    pixel_bytes = sum(np.dtype(dtype).itemsize for dtype in dataset.dtypes)
    if rows * columns * pixel_bytes > limits.MAX_BLOCK_BYTES:
        raise InputError(
            f"{name} is stored in blocks of {columns:,} x {rows:,} pixels, too large to decode in "
            "bounded memory. Convert it with `gdal_translate -of COG`."
        )
    if columns < dataset.width or columns <= 4 * PIECE:
        return (_whole_blocks(PIECE, rows), _whole_blocks(PIECE, columns)), False
    if dataset.driver == "GTiff" and not _compression(dataset):
        return (PIECE, PIECE), False
    height = min(PIECE, _STRIP_BYTES // (columns * pixel_bytes))
    height = 2 ** max(4, height.bit_length() - 1)
    return (_whole_blocks(height, rows), columns + -columns % STRIP_PIECE), True


def check_complete(dataset: DatasetReader, name: str) -> None:
    """Refuse a file that ends before its pixels do, where that shows without decoding them."""
    if not Path(name).is_file():
        return
    needed = 0
    if dataset.driver == "GTiff":
        rows, columns = dataset.block_shapes[0]
        last = (dataset.width - 1) // columns, (dataset.height - 1) // rows
        needed = sum(block_place(dataset, *last, band=dataset.count) or ())
    elif dataset.driver == "ENVI" and "file_compression" not in dataset.tags(ns="ENVI"):
        # GDAL would read the missing part as zeros.
        needed = math.prod(dataset.shape) * dataset.count * np.dtype(dataset.dtypes[0]).itemsize
    elif dataset.driver == "PNG" and b"IEND" not in _tail(name):
        # GDAL reads a small one whole, and does not notice.
        needed = Path(name).stat().st_size + 1
    if (size := Path(name).stat().st_size) < needed:
        raise InputError(
            f"{name} is truncated: it ends early, at {size:,} bytes. "
            "Copy, download or export it again."
        )


def _tail(name: str) -> bytes:
    with Path(name).open("rb") as file:
        file.seek(max(0, Path(name).stat().st_size - 2**16))
        return file.read()


def _whole_blocks(size: int, block: int) -> int:
    """About `size`, in whole blocks unless they are so thin that cutting one costs little."""
    return size if block * 8 <= size else block * max(1, size // block)


def block_place(dataset: DatasetReader, x: int, y: int, band: int = 1) -> tuple[int, int] | None:
    """The offset and length of a GeoTIFF's block; None if it was never written."""
    offset = dataset.get_tag_item(f"BLOCK_OFFSET_{x}_{y}", "TIFF", bidx=band)
    if not offset:
        return None
    return int(offset), int(dataset.get_tag_item(f"BLOCK_SIZE_{x}_{y}", "TIFF", bidx=band))


def _overviews(dataset: DatasetReader) -> tuple[int, ...]:
    # rasterio rounds each overview's factor from its width, so deep ones are a little off.
    powers = {2 ** round(math.log2(factor)): factor for factor in dataset.overviews(1)}
    return tuple(power for power, factor in powers.items() if abs(factor / power - 1) < 0.1)


def _filled(dataset: DatasetReader) -> tuple[Window, ...] | None:
    if dataset.driver == "VRT":
        return _sources(dataset)
    large = dataset.width * dataset.height >= _SPARSE_FROM and Path(dataset.name).is_file()
    if not (dataset.driver == "GTiff" and large and dataset.nodata is not None):
        return None
    rows, columns = dataset.block_shapes[0]
    across, down = math.ceil(dataset.width / columns), math.ceil(dataset.height / rows)
    written = tuple(
        Window(x * columns, y * rows, columns, rows)
        for y in range(down)
        for x in range(across)
        if dataset.get_tag_item(f"BLOCK_OFFSET_{x}_{y}", "TIFF", bidx=1)
    )
    return written if len(written) < across * down / 2 else None


def _sources(dataset: DatasetReader) -> tuple[Window, ...] | None:
    """Where a plain VRT puts its sources."""
    from xml.etree import ElementTree

    root = ElementTree.fromstring(dataset.tags(ns="xml:VRT")["xml:VRT"].encode())
    bands = root.findall("VRTRasterBand")
    if root.get("subClass") or any(band.get("subClass") for band in bands):
        return None
    places = [e.find("DstRect") for band in bands for e in band if e.tag.endswith("Source")]
    windows = set()
    for place in places:
        if place is None:
            return None
        x, y, width, height = (float(place.attrib[k]) for k in ("xOff", "yOff", "xSize", "ySize"))
        left, top = round(x), round(y)
        windows.add((left, top, round(x + width) - left, round(y + height) - top))
    return tuple(Window(*window) for window in sorted(windows))
