"""Arrays as pictures inside a page, each within a budget of bytes."""

import base64
import warnings
from collections.abc import Callable, Sequence
from functools import partial

import cv2
import numpy as np
from rasterio.errors import NotGeoreferencedWarning
from rasterio.io import MemoryFile

from landtrace.scene.grid import Grid
from landtrace.scene.layer import Layer, Patch
from landtrace.scene.mosaic import Raster
from landtrace.scene.resample import resample, steps

BACKDROP = 24
THUMBNAIL_PX = 208
THUMBNAIL_BYTES = 16_000
RAMP_TOP_M = 30.0

Colour = tuple[int, int, int, int]
CLEAR: Colour = (0, 0, 0, 0)


def photo(layer: Layer, grid: Grid, bands: Sequence[str] | None) -> np.ndarray:
    """Imagery on a grid in OpenCV's blue, green, red order. A surface model is shaded."""
    values, valid = layer.read(grid)
    if values.dtype != np.uint8:
        values = _hillshade(values[..., 0], valid, grid.resolution or 1.0)
    picture = bgr(values, bands)
    if not valid.all():
        picture[~valid] = BACKDROP
    return picture


def bgr(image: np.ndarray, bands: Sequence[str] | None) -> np.ndarray:
    """True colour where the bands allow it, else the first three, else grey."""
    if bands and {"red", "green", "blue"} <= set(bands):
        order = [bands.index(name) for name in ("blue", "green", "red")]
    else:
        order = [2, 1, 0] if image.shape[2] >= 3 else [0, 0, 0]
    return cv2.merge([image[..., band] for band in order])


def palette(colours: Sequence[str]) -> list[Colour]:
    """Entry 0 is clear, and the `#rrggbb` colours follow."""
    triples = (bytes.fromhex(colour[1:7]) for colour in colours)
    return [CLEAR, *((red, green, blue, 255) for red, green, blue in triples)]


def ramp() -> list[str]:
    """255 colours for heights from the ground to `RAMP_TOP_M`."""
    steps = np.linspace(0, 255, 255).astype(np.uint8)
    colours = cv2.applyColorMap(steps, cv2.COLORMAP_VIRIDIS).reshape(-1, 3)
    return ["#" + colour[::-1].tobytes().hex() for colour in colours]


def paint(layer: Layer, grid: Grid, codes: Sequence[int] | None) -> np.ndarray:
    """Each pixel's entry in a `palette` of the codes, or with None in one of the `ramp`."""
    values, valid = _glance(layer, grid)
    values = values[..., 0]
    if codes is None:
        entries = 1 + 254 * np.clip(np.nan_to_num(values) / RAMP_TOP_M, 0, 1)
        return entries.astype(np.uint8) * valid
    if values.dtype == np.uint8:
        return cv2.LUT(values, _entries(np.arange(256), codes)) * valid
    return _entries(values, codes) * valid


def _entries(values: np.ndarray, codes: Sequence[int]) -> np.ndarray:
    entries = np.zeros(values.shape, np.uint8)
    for entry, code in enumerate(codes, 1):
        entries[values == code] = entry
    return entries


def jpeg(picture: np.ndarray, budget: int = THUMBNAIL_BYTES) -> str:
    """A data address for a blue, green, red picture."""

    def encode(picture: np.ndarray) -> bytes:
        for quality in (80, 55):
            data = cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()
            if len(data) <= budget:
                break
        return data

    return _address("jpeg", _within(budget, picture, encode, cv2.INTER_AREA))


def png(entries: np.ndarray, colours: Sequence[Colour], budget: int = THUMBNAIL_BYTES) -> str:
    """A data address for entries of a palette. OpenCV writes no palettes, so GDAL does."""

    def encode(entries: np.ndarray) -> bytes:
        height, width = entries.shape
        shape = {"width": width, "height": height, "count": 1, "dtype": "uint8"}
        with MemoryFile() as file:
            with (
                warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
                file.open(driver="PNG", zlevel=2, **shape) as picture,
            ):
                picture.write(entries, 1)
                picture.write_colormap(1, dict(enumerate(colours)))
            return file.read()

    return _address("png", _within(budget, entries, encode, cv2.INTER_NEAREST_EXACT))


def _glance(result: Layer, grid: Grid) -> Patch:
    """Read a result from its coarsest overview that will do: we made them, so they are sound."""
    if not (isinstance(result, Raster) and len(result.sheets) == 1):
        return result.read(grid)
    [sheet] = result.sheets
    factor = min(steps(sheet.grid, grid)) * 1.001
    reduction = max((r for r in sheet.header.storage.reductions if r <= factor), default=1)
    read = partial(sheet.read_window, reduction=reduction)
    return resample(read, sheet.grid.scaled(reduction), grid, True, empty=sheet.empty)


def _within(
    budget: int, array: np.ndarray, encode: Callable[[np.ndarray], bytes], method: int
) -> bytes:
    """Encode, shrinking until it fits. The page stretches the picture back to its size."""
    while len(data := encode(array)) > budget:
        scale = 0.9 * (budget / len(data)) ** 0.5
        height, width = (max(1, int(side * scale)) for side in array.shape[:2])
        array = cv2.resize(array, (width, height), interpolation=method)
    return data


def _address(kind: str, data: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def _hillshade(surface: np.ndarray, valid: np.ndarray, metres: float) -> np.ndarray:
    surface = np.where(valid, surface, np.nan).astype(np.float32)
    rise = cv2.Sobel(surface, -1, 1, 0) + cv2.Sobel(surface, -1, 0, 1)
    light = 150 + 100 * np.tanh(np.nan_to_num(rise) / (16 * metres))
    return light.astype(np.uint8)[..., None]
