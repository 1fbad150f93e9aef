"""OpenCV's filters for patches: any type, any number of channels, and holes that do not bleed."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from landtrace.scene.layer import Patch

_OPENCV_TYPES = {np.dtype(name) for name in ("uint8", "uint16", "int16", "float32", "float64")}
# The most in one array since OpenCV 5. Some of its functions take only four.
OPENCV_CHANNELS = 128

_Filter = Callable[[np.ndarray], np.ndarray]


def resize(patch: Patch, shape: tuple[int, int]) -> Patch:
    """The same ground in `shape`: the mean where two or more pixels merge, else interpolated."""
    rows, columns = patch.valid.shape
    if (rows, columns) == shape:
        return patch
    # Under a factor of 2, interpolating misses no pixel and is four times as fast as the mean.
    merged = tuple(
        new if old >= 2 * new else old for old, new in zip((rows, columns), shape, strict=True)
    )
    if merged not in ((rows, columns), shape):
        return resize(resize(patch, (merged[0], merged[1])), shape)
    size = shape[::-1]
    method = cv2.INTER_AREA if merged == shape else cv2.INTER_LINEAR

    def scale(array: np.ndarray) -> np.ndarray:
        return cv2.resize(array, size, interpolation=method)

    if patch.valid.all():
        return Patch(filtered(scale, patch.values), np.ones(shape, bool))
    values, valid = _normalised(scale, patch)
    if shape[0] > rows or shape[1] > columns:  # Else holes would shrink by half a pixel.
        down, across = (
            (2 * np.arange(new) + 1) * old // (2 * new)
            for old, new in ((rows, shape[0]), (columns, shape[1]))
        )
        valid &= patch.valid.take(across, axis=1).take(down, axis=0)
    return masked(values, valid)


def flipped(patch: Patch, across: bool, down: bool) -> Patch:
    """The patch mirrored left to right, top to bottom, or both."""
    code = -1 if across and down else int(across)
    return _rearranged(lambda array: cv2.flip(array, code), patch)


def transposed(patch: Patch) -> Patch:
    """The patch with rows for columns."""
    return _rearranged(cv2.transpose, patch)


def remap(patch: Patch, x: np.ndarray, y: np.ndarray) -> Patch:
    """The patch interpolated at float32 coordinates, whose whole numbers are pixel centres."""

    def sample(array: np.ndarray) -> np.ndarray:
        return cv2.remap(array, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    valid = cv2.remap(patch.valid.astype(np.uint8), x, y, cv2.INTER_NEAREST).view(bool)
    if patch.valid.all():
        return masked(filtered(sample, patch.values), valid)
    return masked(_normalised(sample, patch).values, valid)


def masked(values: np.ndarray, valid: np.ndarray) -> Patch:
    """A patch of these arrays, with `values` set to 0 in place where they are not valid."""
    if not valid.all():
        pixels(values)[~valid] = np.zeros((), pixels(values).dtype)
    return Patch(values, valid)


def between(values: np.ndarray, least: int, most: int = 255) -> np.ndarray:
    """Where every channel of some bytes lies from `least` to `most`."""
    count = values.shape[2]
    if count > 4:
        return ((values >= least) & (values <= most)).all(axis=2)
    return cv2.inRange(values, (least,) * count, (most,) * count) > 0


def widen(mask: np.ndarray, reach: int) -> np.ndarray:
    """The mask with everything within `reach` pixels of it."""
    return cv2.dilate(mask.view(np.uint8), np.ones((2 * reach + 1,) * 2, np.uint8)).view(bool)


def pixels(values: np.ndarray) -> np.ndarray:
    """A (rows, columns) view with one item for all a pixel's channels, which NumPy moves faster."""
    return values.view(f"V{values.shape[2] * values.itemsize}")[..., 0]


def filtered(function: _Filter, values: np.ndarray) -> np.ndarray:
    """An OpenCV function of (rows, columns, channels), of any type and with any channels."""
    if values.dtype not in _OPENCV_TYPES:
        return _rounded(filtered(function, values.astype(np.float64)), values.dtype)
    groups = [function(values[..., first : first + 4]) for first in range(0, values.shape[2], 4)]
    return np.atleast_3d(groups[0]) if len(groups) == 1 else np.dstack(groups)


def interleaved(planes: Sequence[np.ndarray]) -> np.ndarray:
    """Planes of (rows, columns) as one array of (rows, columns, channels)."""
    if len(planes) == 1:
        return planes[0][..., None]
    if len(planes) <= OPENCV_CHANNELS and planes[0].dtype == np.uint8:
        return cv2.merge(planes)  # Several times as fast as NumPy, or GDAL's own interleaving.
    return np.dstack(planes)


def _rearranged(function: _Filter, patch: Patch) -> Patch:
    return Patch(filtered(function, patch.values), function(patch.valid.view(np.uint8)).view(bool))


def _normalised(function: _Filter, patch: Patch) -> Patch:
    """Filter the valid pixels only, by dividing by their filtered share."""
    wide = patch.values.astype(np.result_type(patch.values.dtype, np.float32), order="C")
    total = filtered(function, masked(wide, patch.valid).values)
    share = function(patch.valid.astype(wide.dtype))
    valid = share > 1e-6
    total /= np.where(valid, share, 1)[..., None]
    return Patch(_rounded(total, patch.values.dtype), valid)


def _rounded(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return (values if dtype.kind == "f" else np.rint(values)).astype(dtype, copy=False)


def square(cells: float) -> np.ndarray:
    """A shape for morphology: about this wide, odd, and at least 3."""
    return np.ones((max(int(cells) | 1, 3),) * 2, np.uint8)
