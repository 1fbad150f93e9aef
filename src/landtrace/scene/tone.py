"""Turning an image's values into the bytes that a network reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import cycle

import cv2
import numpy as np

_LEVELS = 2**16


@dataclass(frozen=True)
class Tone:
    """Black and white, once or for each band, and the power of the curve between them."""

    ranges: tuple[tuple[float, float], ...]
    gamma: float = 1.0

    @property
    def extremes(self) -> tuple[float, float]:
        """The lowest black and the highest white."""
        blacks, whites = zip(*self.ranges, strict=True)
        return min(blacks), max(whites)

    def to_bytes(self, planes: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Scale each band to 0..255, rounding and clipping."""
        pairs = zip(planes, cycle(self.ranges), strict=False)
        return [self._scaled(plane, low, high) for plane, (low, high) in pairs]

    def _scaled(self, plane: np.ndarray, low: float, high: float) -> np.ndarray:
        gain = (255 if self.gamma == 1 else _LEVELS - 1) / (high - low)
        if plane.dtype.itemsize > 2 and plane.dtype.kind != "f":
            plane = plane.astype(np.float64)
        # Clipped first, as OpenCV wraps what overflows an int32, and mirrors what is negative.
        if plane.dtype.kind != "u" or (low > 0 and self.gamma == 1) or gain > 2**14:
            plane = np.clip(plane, low, high, dtype=np.result_type(plane.dtype, np.float32))
        if self.gamma == 1:
            return cv2.convertScaleAbs(plane, alpha=gain, beta=-low * gain)
        levels = cv2.addWeighted(plane, gain, plane, 0, -low * gain, dtype=cv2.CV_16U)
        return cv2.LUT(levels, _curve(self.gamma))


@lru_cache(maxsize=8)
def _curve(gamma: float) -> np.ndarray:
    return np.rint(255 * np.linspace(0, 1, _LEVELS) ** gamma).astype(np.uint8)
