"""Whether a picture fails to show the ground at a place, so that it is no proof of a change."""

import cv2
import numpy as np

from landtrace.compare.regions import Region
from landtrace.scene.coregister import brightness
from landtrace.scene.layer import Layer, occupied
from landtrace.scene.scaling import spread

_BLACK, _CLOUDY, _WHITE = 4, 180, 245
# Mean difference between a pixel and its neighbours: in a fill, and at most in cloud.
_FLAT, _SMOOTH = 0.1, 1.0
_SPOTS, _SPOT_PX = 16, 128


def is_blank(region: Region, gray: np.ndarray) -> bool:
    """Whether the region is pure white or black: glare, deep shadow or undeclared fill."""
    pixels = region.of(gray)
    return bool(np.mean((pixels >= _WHITE) | (pixels <= _BLACK)) > 0.9)


def is_veiled(region: Region, gray: np.ndarray, smooth: float) -> bool:
    """Whether cloud or a flat fill lies over much of the region.

    A slab or a roof may be as `smooth`, but ends where the region does.
    """
    picture = gray[region.box]
    veil = _detail(picture) < np.where(picture >= _CLOUDY, max(smooth, _FLAT), _FLAT)
    around = ~region.mask
    return bool(veil[region.mask].mean() > 0.4 and veil[around].sum() > 0.3 * around.sum())


def cloud_detail(image: Layer, over: Layer) -> float:
    """The most detail that cloud has in an image, on the grid and the ground of another layer.

    Coarse or pale imagery has little anywhere, so it is held to a share of the image's own.
    """
    grids = map(over.grid.window, spread(occupied(over, over.grid, _SPOT_PX), _SPOTS))
    details = [_detail(brightness(values))[valid] for values, valid in map(image.read, grids)]
    known = np.concatenate([*details, np.zeros(1)])
    return min(_SMOOTH, float(np.percentile(known, 60)) / 3)


def _detail(gray: np.ndarray) -> np.ndarray:
    picture = gray.astype(np.float32)
    return cv2.blur(cv2.absdiff(picture, cv2.blur(picture, (3, 3))), (5, 5))
