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
    pure = [(side, between(image[side], _PURE)) for side in sides]
    contacts = [(side, mask) for side, mask in pure if np.count_nonzero(mask) >= _SHORTEST]
    if not (contacts or has_holes):
        return image
    white = between(image, _WHITE)
    if has_holes and np.count_nonzero(white) >= _SHORTEST:
        contacts.append((np.s_[:, :], white & _grown(_outside(image), 1)))
    if not any(np.count_nonzero(mask) >= _SHORTEST for _, mask in contacts):
        return image
    labels = _labelled(_grown(white, 2))
    is_collar = np.zeros(labels.max() + 1, bool)
    for place, mask in contacts:
        is_collar |= np.bincount(labels[place][mask], minlength=len(is_collar)) >= _SHORTEST
    return image * ~(is_collar[labels] & between(image, _PALE))[..., None]


def _outside(image: np.ndarray) -> np.ndarray:
    """The holes that run along the image's border. Others may be burnt-out parts of a roof."""
    labels = _labelled(between(image, 0, 0))
    border = np.concatenate([labels[side].ravel() for side in _SIDES])
    return (np.bincount(border[border > 0], minlength=labels.max() + 1) >= _SHORTEST)[labels]


def _labelled(mask: np.ndarray) -> np.ndarray:
    return np.asarray(cv2.connectedComponents(mask.view(np.uint8))[1], np.int32)


def _grown(mask: np.ndarray, pixels: int) -> np.ndarray:
    return cv2.dilate(mask.view(np.uint8), np.ones((2 * pixels + 1,) * 2, np.uint8)).view(bool)
