"""Hides a white collar from a network, which takes its narrow parts for roofs.

The collar may be undeclared, or the fringe that JPEG leaves beside white nodata.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from landtrace.scene.kernels import between, masked, widen

_PURE, _WHITE, _PALE = 254, 245, 200
# A roof is pure white along fewer pixels than this of the imagery's edge.
_SHORTEST = 200
_SIDES = np.s_[:1, :], np.s_[-1:, :], np.s_[:, :1], np.s_[:, -1:]
_ALL = np.s_[:, :]

# A part of the image, and which of its pixels meet the imagery's edge.
_Contact = tuple[tuple[slice, slice], np.ndarray]


def without_white_collar(image: np.ndarray, ends: Sequence[bool], has_holes: bool) -> np.ndarray:
    """The image with its collar black, as holes are.

    `ends` says whether the scene ends at its top, bottom, left and right.
    """
    sides = [side for side, is_end in zip(_SIDES, ends, strict=True) if is_end]
    pure = [(side, (image[side] >= _PURE).all(axis=2)) for side in sides]
    contacts = [(side, mask) for side, mask in pure if np.count_nonzero(mask) >= _SHORTEST]
    if not (contacts or has_holes):
        return image
    white = between(image, _WHITE)
    if has_holes and np.count_nonzero(white) >= _SHORTEST:
        contacts.append((_ALL, white & widen(_outside(image), 1)))
    if not any(np.count_nonzero(mask) >= _SHORTEST for _, mask in contacts):
        return image
    collar = _parts_along(widen(white, 2), contacts)
    return masked(image.copy(), ~(collar & between(image, _PALE))).values


def _outside(image: np.ndarray) -> np.ndarray:
    """The holes that run along the image's border. Others may be burnt-out parts of a roof."""
    holes = between(image, 0, 0)
    on_border = holes.copy()
    on_border[1:-1, 1:-1] = False
    return _parts_along(holes, [(_ALL, on_border)])


def _parts_along(mask: np.ndarray, contacts: Sequence[_Contact]) -> np.ndarray:
    """The connected parts of a mask that hold enough pixels of one of the contacts."""
    labels = np.asarray(cv2.connectedComponents(mask.view(np.uint8))[1], np.int32)
    found = np.zeros_like(mask)
    for place, touching in contacts:
        for label in np.flatnonzero(np.bincount(labels[place][touching]) >= _SHORTEST).tolist():
            found |= labels == label
    return found
