"""Colour JPEG, in a GeoTIFF or a small file of its own, decoded by OpenCV.

GDAL gives the same pixels, but takes twice as long at a reduction, and must open each small file.
"""

from pathlib import Path

import cv2
import numpy as np
from rasterio.io import DatasetReader
from rasterio.windows import Window

from landtrace.scene.header import Header
from landtrace.scene.layer import shared_slices
from landtrace.scene.location import is_remote
from landtrace.scene.storage import block_place
from landtrace.scene.web import fetch

_REDUCED = {
    1: 0,
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,  # These three only set the scale.
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
}
_END_OF_IMAGE = b"\xff\xd9"


def read_jpeg(
    dataset: DatasetReader, header: Header, window: Window, reduction: int
) -> np.ndarray | None:
    """A window as (rows, columns, 3); None if a block is absent or odd, so that GDAL must judge."""
    if header.storage.small_jpeg:
        return read_small_jpeg(header, reduction)
    rows, columns = dataset.block_shapes[0]
    # A TIFF keeps the tables that its blocks share as a JPEG with no pixels.
    tables = bytes.fromhex(dataset.get_tag_item("JPEGTABLES", "TIFF", bidx=1) or "")
    (top, bottom), (left, right) = window.toranges()
    wanted = _reduced(window, reduction)
    values = np.empty((wanted.height, wanted.width, 3), np.uint8)
    for y in range(top - top % rows, bottom, rows):
        for x in range(left - left % columns, right, columns):
            place = block_place(dataset, x // columns, y // rows)
            data = _read(header.location, *place) if place else b""
            block = _decoded(tables[:-2] + data[2:] if tables else data, reduction)
            here, there = shared_slices(wanted, _reduced(Window(x, y, columns, rows), reduction))
            if block is None or block[there].shape != values[here].shape:
                return None
            if block.shape == values.shape == values[here].shape:
                return block
            values[here] = block[there]
    return values


def read_small_jpeg(header: Header, reduction: int) -> np.ndarray | None:
    """The whole of a file that is a `small_jpeg`; None if it is odd."""
    picture = _decoded(_read(header.location, 0, None), reduction)
    shape = tuple(-(-side // reduction) for side in header.grid.shape)
    return picture if picture is not None and picture.shape[:2] == shape else None


def _decoded(stream: bytes, reduction: int) -> np.ndarray | None:
    if not stream.endswith(_END_OF_IMAGE):
        return None
    flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION | _REDUCED[reduction]
    return cv2.imdecode(np.frombuffer(stream, np.uint8), flags)


def _reduced(window: Window, factor: int) -> Window:
    return Window(*(-(-number // factor) for number in window.flatten()))


def _read(location: str, offset: int, size: int | None) -> bytes:
    if is_remote(location):
        return fetch(location, offset, size)
    with Path(location).open("rb") as file:
        file.seek(offset)
        return file.read(size)
