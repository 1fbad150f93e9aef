"""What is known of each building besides its outline: how sure it is, and how tall."""

import numpy as np

from landtrace.scene.layer import Patch
from landtrace.vector.cracks import Cracks
from landtrace.vector.parting import WALL_LEVEL, Parted

# Buildings of about this many cells, or fewer, are often false or are fragments.
DOUBTFUL_CELLS = 40
# Heights are sorted as whole centimetres in this many bits.
_HEIGHT_BITS = 20


def confidences(parted: Parted, cracks: Cracks) -> np.ndarray:
    """For each label, a score from 0 to 1 that it is one whole building.

    It rises with the probability over the roof, the edge along the outline, and the size.
    """
    labels, count = parted.labels.ravel(), int(cracks.label[-1]) + 1
    cells = np.flatnonzero(labels > 0)
    label = labels[cells].astype(np.intp)
    area = np.maximum(np.bincount(label, minlength=count), 1)
    roof = np.bincount(label, parted.building.ravel()[cells], count) / area / 255
    if not parted.edge.any():
        return roof
    edge = parted.edge.ravel()
    strength = cracks.rings.total(np.maximum(edge[cracks.cell], edge[cracks.cell + cracks.step]))
    perimeter = np.maximum(np.bincount(cracks.label, cracks.rings.sizes, count), 1)
    wall = np.bincount(cracks.label, strength, count) / perimeter / 255
    return roof * np.sqrt(wall * area / (area + DOUBTFUL_CELLS))


def roof_heights(parted: Parted, heights: Patch) -> np.ndarray:
    """For each label, its median height in metres; NaN where there is none.

    Walls are left out where a roof has an inside, since their cells mix roof and ground.
    """
    metres = heights.values[..., 0]
    known = (parted.labels > 0) & heights.valid & np.isfinite(metres)
    count = int(parted.labels.max()) + 1
    inside = known & (parted.edge <= WALL_LEVEL)
    result = _medians(parted.labels[inside], metres[inside], count)
    known &= np.isnan(result)[parted.labels]
    return np.fmin(result, _medians(parted.labels[known], metres[known], count))


def _medians(label: np.ndarray, metres: np.ndarray, count: int) -> np.ndarray:
    top = 2**_HEIGHT_BITS - 1
    centimetres = np.clip(np.rint(metres * 100), 0, top).astype(np.int64)
    ordered = np.sort((label.astype(np.int64) << _HEIGHT_BITS) + centimetres) & top
    sizes = np.bincount(label, minlength=count)
    medians = np.full(count, np.nan)
    medians[sizes > 0] = ordered[(np.cumsum(sizes) - (sizes + 1) // 2)[sizes > 0]] / 100
    return medians
