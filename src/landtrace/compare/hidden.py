"""Whether a picture fails to show the ground at a place, so that it is no proof of a change."""

import cv2
import numpy as np

from landtrace.compare.regions import Region

_BLACK, _CLOUDY, _WHITE = 4, 180, 245
# Mean difference between a pixel and its neighbours: in a fill, and at most in cloud.
_FLAT, _SMOOTH = 0.1, 1.0


def is_blank(region: Region, gray: np.ndarray) -> bool:
    """Whether the region is pure white or black: glare, deep shadow or undeclared fill."""
    pixels = region.of(gray)
    return bool(np.mean((pixels >= _WHITE) | (pixels <= _BLACK)) > 0.9)


def is_veiled(region: Region, gray: np.ndarray) -> bool:
    """Whether cloud or a flat fill lies over much of the region.

    A slab or a roof may be as smooth, but ends where the region does.
    """
    picture = gray[region.box].astype(np.float32)
    detail = cv2.blur(cv2.absdiff(picture, cv2.blur(picture, (3, 3))), (5, 5))
    veil = detail < np.where(picture >= _CLOUDY, _SMOOTH, _FLAT)
    around = ~region.mask
    return bool(veil[region.mask].mean() > 0.4 and veil[around].sum() > 0.3 * around.sum())
