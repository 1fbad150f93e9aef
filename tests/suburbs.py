"""Pictures of a suburb whose roofs a test chooses, for the tests of change."""

import cv2
import numpy as np
import shapely

from tests.rasters import ROOF, TRANSFORM, texture


def plots(size, seed=0):
    """A roof of 28 to 40 px in each 80 px square, as (left, top, right, bottom), all even."""
    random = np.random.default_rng(seed)
    corners = [(x, y) for y in range(0, size - 79, 80) for x in range(0, size - 79, 80)]
    starts = np.array(corners) + 2 * random.integers(6, 12, (len(corners), 2))
    ends = starts + 2 * random.integers(14, 21, starts.shape)
    return [tuple(box) for box in np.hstack([starts, ends]).tolist()]


def picture(size, roofs, seed=0):
    """Red roofs on green ground. The ground's pattern depends on the seed alone."""
    pattern = texture(size, bands=1, seed=seed).astype(np.float32) / 4
    pattern += cv2.GaussianBlur(np.random.default_rng(seed).normal(0, 30, (size, size)), (0, 0), 1)[
        ..., None
    ]
    image = pattern + np.array([25, 70, 30])
    for left, top, right, bottom in roofs:
        image[top:bottom, left:right] = ROOF
        image[top : (top + bottom) // 2, left:right] *= 0.85
    return image.clip(1, 255).astype(np.uint8)


def outline(roof, transform=TRANSFORM):
    """A roof as a polygon in the CRS."""
    return shapely.box(*(transform @ roof[:2]), *(transform @ roof[2:]))


def inside(values, roof, margin=3):
    """The values on a roof, away from its edge."""
    left, top, right, bottom = roof
    return values[top + margin : bottom - margin, left + margin : right - margin]


# The brightness and grain of white cloud, grey cloud and a flat fill.
VEILS = [(255, 0), (205, 1), (128, 0)]


def veiled(image, roof, inset, level, grain):
    """A copy of the picture with something smooth and grey over a roof."""
    image = image.copy()
    part = inside(image, roof, inset)
    part[:] = np.random.default_rng(0).normal(level, grain, (*part.shape[:2], 1)).round()
    return image
