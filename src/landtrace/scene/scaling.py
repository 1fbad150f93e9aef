"""Which values of an image stand for black and white, judged from a small sample."""

import math
from collections.abc import Sequence

import numpy as np
from rasterio.windows import Window

from landtrace.scene.declared import Declared
from landtrace.scene.sheet import Sheet
from landtrace.scene.tone import Tone

# Full scale of reflectance, of 8 to 16 bits, and of reflectance times 10,000.
_FULL_SCALES = (1, 255, 1023, 2047, 4095, 10_000, 16_383, 32_767, 65_535)
# A picture whose median is under this share of full scale is stretched instead.
_DARKEST_MEDIAN = 0.15
_DARKEST_PHOTOGRAPH = 0.25
_STRONGEST_CAST = 0.25  # Few photographs have more colour in their shadows.
_USUAL_MEDIAN = 0.42
_SCREEN_GAMMA = 0.45  # Counts are linear in light, so no curve need be stronger.
_SPOT = 256


def spread[T](items: Sequence[T], count: int) -> list[T]:
    """At most `count` items, evenly spaced."""
    count = min(count, len(items))
    return [items[(2 * n + 1) * len(items) // (2 * count)] for n in range(count)]


def sample_pixels(sheets: Sequence[Sheet], places: int = 16) -> np.ndarray:
    """(N, channels) valid pixels from about so many `places` across the sheets.

    Where those are all holes, it looks at ever more places, up to a bound.
    """
    found: list[np.ndarray] = []
    for tries in (places, 16 * places, 256 * places):
        chosen = spread(sheets, tries)
        for sheet in chosen:
            for window in spots(sheet, -(-tries // len(chosen))):
                values, valid = sheet.read_window(window)
                if (pixels := values[::2, ::2][valid[::2, ::2]]).any():
                    found.append(pixels)
                if tries > places and len(found) >= places:
                    break
        if len(found) * 4 >= places or _spots_cover(sheets, tries):
            break
    return np.concatenate(found or [sheets[0].empty((0, 1)).values[:, 0]])


def find_tone(pixels: np.ndarray, declared: Declared) -> Tone:
    """Black and white for (N, channels) pixels: 0 and a usual full scale, or else a stretch.

    A model may ask for the range that it was trained with, or for raw counts to be balanced.
    """
    if not pixels.size:
        return Tone(((0.0, 255.0),))
    # A collar of one extreme value is nodata that the file does not declare.
    collar = (pixels == pixels.min()).all(axis=1) | (pixels == pixels.max()).all(axis=1)
    values = pixels if collar.all() else pixels[~collar]
    values = values[:: 1 + values.size // 2**19]
    least, low, median, high, most = np.percentile(values, (0.1, 1, 50, 99, 99.9)).tolist()
    top = _scale_of_bytes(np.unique(values))
    balanced, trained = declared.balanced, declared.trained_range
    if trained and _is_like(trained, median, most, top):
        return Tone((trained,))
    if top is None:
        top = next((scale for scale in _FULL_SCALES if most <= scale * 1.02), None)
        darkest = _DARKEST_PHOTOGRAPH if balanced else _DARKEST_MEDIAN
        if top and low < high and (median < darkest * top or (balanced and _has_haze(values))):
            top = None
    if top is not None and least >= -0.05 * top:
        return Tone(((0.0, float(top)),))
    stretch = (low, high) if low < high else (min(low, 0.0), max(high, 1.0))
    return (balanced and _like_a_photograph(values)) or Tone((stretch,))


def _is_like(trained: tuple[float, float], median: float, most: float, top: int | None) -> bool:
    """Whether values may be other ground in the training imagery's units, not another bit depth.

    `top` is their full scale if they were once 8 bits.
    """
    black, white = trained
    if top and ((black == 0 and white in _FULL_SCALES) or top == 255 < white):
        return False
    # A lake is darker than a town, and 12 bits are a sixteenth of 16.
    darkest = white / (12 if white > 10_000 else 50)
    return most > max(black, darkest) and median < 1.5 * white


def _has_haze(values: np.ndarray) -> bool:
    """Whether the shadows have a strong colour, as the air gives them in uncorrected counts."""
    shadows, lights = np.percentile(values, (1, 99), axis=0)
    return bool(np.ptp(shadows) > _STRONGEST_CAST * np.mean(lights - shadows))


def _like_a_photograph(values: np.ndarray) -> Tone | None:
    """A stretch of each band, and a curve that lifts the median. None if a band is flat."""
    blacks, whites = np.percentile(values, (0.2, 99.8), axis=0)
    spans = whites - blacks
    if not spans.all():
        return None
    # A sample of forest or fields has nothing as bright as a roof, so room is left above it.
    spans *= np.clip(5 * float(np.median(values)) / spans.mean(), 1, 4)
    median = np.clip(np.median((values - blacks) / spans), 0.01, _USUAL_MEDIAN)
    gamma = max(math.log(_USUAL_MEDIAN) / math.log(median), _SCREEN_GAMMA)
    return Tone(tuple(zip(blacks.tolist(), (blacks + spans).tolist(), strict=True)), gamma)


def _scale_of_bytes(levels: np.ndarray) -> int | None:
    """The full scale of values that were once 8 bits, which must come back however dark."""
    if not 2 <= len(levels) <= 256:
        return None
    step = float(np.median(np.diff(levels.astype(float))))
    fitting = (scale for scale in _FULL_SCALES if abs(255 * step / scale - 1) < 0.03)
    return next((scale for scale in fitting if levels[-1] <= scale), None)


def spots(sheet: Sheet, count: int) -> list[Window]:
    """Small windows that fall evenly over the sheet's data, each within one piece of the file."""
    areas = spread(sheet.header.storage.filled or [Window(0, 0, *sheet.grid.shape[::-1])], count)
    each = -(-count // len(areas))
    corners = set()
    for area in areas:
        for n in range(each):
            x = area.col_off + int((0.5 + n * 0.618034) % 1 * area.width)
            y = area.row_off + int((n + 0.5) / each * area.height)
            corners.add((y - y % _SPOT, x - x % _SPOT))
    windows = [sheet.grid.clip(Window(x, y, _SPOT, _SPOT)) for y, x in sorted(corners)]
    return [window for window in windows if window.width and window.height]


def _spots_cover(sheets: Sequence[Sheet], count: int) -> bool:
    return sum(-(-s.grid.width // _SPOT) * -(-s.grid.height // _SPOT) for s in sheets) * 4 <= count
