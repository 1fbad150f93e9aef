"""Roofs so bright that they are pure white, in a file that declares white as nodata."""

import cv2
import numpy as np

from landtrace.scene.imagery import Imagery
from landtrace.scene.layer import Patch
from landtrace.scene.scaling import spots, spread

_SPOTS = 24
_NEARLY_WHITE = 224
_HARMLESS_SHARE = 0.001


def is_burnt_out(imagery: Imagery) -> bool:
    """Whether enough of a sample is a hole only for being bright to break up footprints."""
    alike = [sheet for sheet in imagery.sheets if sheet.header.nodata[0] == imagery.value_range[1]]
    sheets = spread(alike, _SPOTS)
    patches = [
        sheet.read_window(window)
        for sheet in sheets
        for window in spots(sheet, _SPOTS // len(sheets))
    ]
    burnt = sum(_burnt_out_pixels(patch) for patch in patches)
    return burnt > _HARMLESS_SHARE * sum(int(patch.valid.sum()) for patch in patches)


def _burnt_out_pixels(patch: Patch) -> int:
    """Those of holes that the ground encloses and fades into. A collar or a gap ends sharply."""
    holes = np.pad(~patch.valid, 1, constant_values=True)
    count, found = cv2.connectedComponents(holes.view(np.uint8))
    labels = found.astype(int)
    beside = cv2.dilate(labels.astype(np.float32), np.ones((3, 3)))[1:-1, 1:-1][patch.valid]
    beside = beside.astype(int)
    light = np.bincount(beside, patch.values[patch.valid].mean(axis=1), count)
    fades = light > _NEARLY_WHITE * np.bincount(beside, minlength=count)
    fades[[0, labels[0, 0]]] = False
    return int(fades[labels].sum())
