"""Hides a white collar from a network, which takes its narrow parts for roofs.

The collar may be undeclared, or the fringe that JPEG leaves beside white nodata.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from landtrace.scene.kernels import between

_PURE, _WHITE, _PALE = 254, 245, 200
# A roof is pure white along fewer pixels than this of the imagery's edge.
_SHORTEST = 200
_SIDES = np.s_[:1, :], np.s_[-1:, :], np.s_[:, :1], np.s_[:, -1:]


def without_white_collar(image: np.ndarray, ends: Sequence[bool], has_holes: bool) -> np.ndarray:
    """The image with its collar black, as holes are.

    `ends` says whether the scene ends at its top, bottom, left and right.
    """
    sides = [side for side, is_end in zip(_SIDES, ends, strict=True) if is_end]
    if not has_holes and sum(between(image[side], _PURE).sum() for side in sides) < _SHORTEST:
        return image
    white = between(image, _WHITE)
    if np.count_nonzero(white) < _SHORTEST:
        return image
    contact = white & _grown(between(image, 0, 0), 1)
    for side in sides:
        contact[side] |= between(image[side], _PURE)
    if np.count_nonzero(contact) < _SHORTEST:
        return image
    count, found = cv2.connectedComponents(_grown(white, 2).view(np.uint8))
    labels = np.asarray(found, np.int32)
    is_collar = np.bincount(labels[contact], minlength=count) >= _SHORTEST
    return image * ~(is_collar[labels] & between(image, _PALE))[..., None]


def _grown(mask: np.ndarray, pixels: int) -> np.ndarray:
    return cv2.dilate(mask.view(np.uint8), np.ones((2 * pixels + 1,) * 2, np.uint8)).view(bool)
