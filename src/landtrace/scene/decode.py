"""Turning a window of a file into values and validity, however the file declares its holes."""

from contextlib import suppress
from dataclasses import dataclass

import cv2
import numpy as np
from rasterio.io import DatasetReader
from rasterio.windows import Window

from landtrace.scene.header import Header
from landtrace.scene.jpeg import read_jpeg, read_small_jpeg
from landtrace.scene.kernels import interleaved, masked
from landtrace.scene.layer import Patch
from landtrace.scene.tone import Tone

# No measurement is this large: such floats are nodata, whether declared or not.
_ABSURD = 1e30


@dataclass(frozen=True)
class Channels:
    """Which bands to read (from 1), which is alpha, and how to scale them to 0..255, if at all.

    With `inverted`, the bytes are then turned into their negative.
    """

    bands: tuple[int, ...]
    alpha: int | None = None
    tone: Tone | None = None
    inverted: bool = False


def has_holes_in_values(header: Header, channels: Channels) -> bool:
    """Whether pixels must be decoded to know if they are valid."""
    declared = channels.alpha or header.nodata[channels.bands[0] - 1] is not None
    return bool(declared or header.dtype.kind == "f")


def decode_unopened(header: Header, channels: Channels, reduction: int) -> Patch | None:
    """A plain, small JPEG on a disk, which GDAL would take longer to open than this to decode."""
    plain = _is_as_stored(header, channels) and not (header.has_mask or header.remote)
    if plain and header.storage.small_jpeg:
        with suppress(OSError):  # GDAL then names the cause.
            if (picture := read_small_jpeg(header, reduction)) is not None:
                return Patch(picture, np.ones(picture.shape[:2], bool))
    return None


def decode(
    dataset: DatasetReader, header: Header, channels: Channels, window: Window, reduction: int
) -> Patch:
    """Read a window, at a reduction that the file offers. Values that are not valid are 0."""
    shape = -(-window.height // reduction), -(-window.width // reduction)
    valid = np.ones(shape, bool)
    if header.has_mask:
        valid &= dataset.read_masks(1, window=window, out_shape=shape) > 0
    direct = reduction in header.storage.jpeg_reductions
    picture = read_jpeg(dataset, header, window, reduction) if direct else None
    if picture is not None and _is_as_stored(header, channels):
        return masked(picture, valid)

    # A hole is where all bands are nodata, so a few unused bands still have their say.
    few = len(header.nodata) <= 4 and header.nodata[0] is not None
    data = [n for n in range(1, len(header.nodata) + 1) if n != channels.alpha] if few else []
    data = data or sorted(set(channels.bands))
    if picture is None:
        planes = _planes(dataset, [*data, *filter(None, [channels.alpha])], window, shape)
    else:
        planes = dict(enumerate(cv2.split(picture), 1))
    valid &= _not_nodata([planes[n] for n in data], [header.nodata[n - 1] for n in data])
    if header.dtype.kind == "f":
        for number in set(channels.bands):
            valid &= np.abs(planes[number]) < _ABSURD
    if channels.alpha:
        valid &= planes[channels.alpha] > 0
    chosen = [planes[number] for number in channels.bands]
    if channels.tone:
        chosen = channels.tone.to_bytes(chosen)
    if channels.inverted:
        chosen = [~plane for plane in chosen]
    return masked(interleaved(chosen), valid)


def _is_as_stored(header: Header, channels: Channels) -> bool:
    return channels == Channels((1, 2, 3)) and header.nodata[0] is None


def _planes(
    dataset: DatasetReader, numbers: list[int], window: Window, shape: tuple[int, int]
) -> dict[int, np.ndarray]:
    if len(set(dataset.dtypes)) == 1:
        stack = dataset.read(numbers, window=window, out_shape=(len(numbers), *shape))
        return dict(zip(numbers, stack, strict=True))
    dtype = np.result_type(*dataset.dtypes)
    return {n: dataset.read(n, window=window, out_shape=shape, out_dtype=dtype) for n in numbers}


def _not_nodata(planes: list[np.ndarray], nodata: list[float | None]) -> np.ndarray:
    """Where any band differs from its nodata value. One band at 0 in a shadow is no hole."""
    valid = np.zeros(planes[0].shape, bool)
    for plane, value in zip(planes, nodata, strict=True):
        if value is None or (plane.dtype.kind != "f" and not float(value).is_integer()):
            return np.ones_like(valid)
        if plane.dtype.kind != "f":
            valid |= plane != int(value)
        elif abs(value) < _ABSURD:  # The tag is text, often rounded from the pixels' value.
            valid |= (plane < value - abs(value) * 1e-6) | (plane > value + abs(value) * 1e-6)
        else:
            return np.ones_like(valid)
    return valid
