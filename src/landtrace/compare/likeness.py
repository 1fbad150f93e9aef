"""Whether a place looks the same in two pictures, whatever the light."""

import cv2
import numpy as np

from landtrace.compare.regions import Region
from landtrace.scene.kernels import widen

# A roof leans this many pixels between two views of it.
LEAN = 3

# Brightness steps below this are noise, in the units of a 3 x 3 Sobel filter.
_NOISE = 4.0


def likeness(region: Region, own: np.ndarray, other: np.ndarray) -> float:
    """How well the edges in and around a region of `own` are found in `other`: 1 at best.

    It is the best correlation of brightness gradients within `LEAN` pixels. A new roof over
    what was there before seldom scores above 0.4.
    """
    mask = widen(region.mask, 1).view(np.uint8)
    left, top, width, height = cv2.boundingRect(mask)
    inner = slice(top, top + height), slice(left, left + width)
    outer = slice(top, top + height + 2 * LEAN), slice(left, left + width + 2 * LEAN)
    weights = mask[inner].astype(np.float32)
    edges, energy = _edges(own[region.box])
    pattern = edges[inner] * weights[..., None]
    found, found_energy = (
        cv2.copyMakeBorder(each, LEAN, LEAN, LEAN, LEAN, cv2.BORDER_CONSTANT)[outer]
        for each in _edges(other[region.box])
    )
    agreement = cv2.matchTemplate(found, pattern, cv2.TM_CCORR)
    scale = cv2.matchTemplate(found_energy, weights, cv2.TM_CCORR) * np.vdot(energy[inner], weights)
    return float((agreement / np.sqrt(np.maximum(scale, 1))).max())


def _edges(gray: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Gradients of square-rooted length, so that no one shadow decides, and their squares."""
    across, down = cv2.Sobel(gray, cv2.CV_32F, 1, 0), cv2.Sobel(gray, cv2.CV_32F, 0, 1)
    length = cv2.magnitude(across, down)
    scale = 1 / np.sqrt(length + _NOISE)
    return cv2.merge([across * scale, down * scale]), (length * scale) ** 2
