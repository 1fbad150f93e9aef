"""Tells classes from the shades that lossy saving, resizing and soft brushes leave in labels."""

from itertools import combinations

import numpy as np

from landtrace.errors import InputError
from landtrace.scene.label_values import Value

_MOST_THIN_CODES = 24
_MOST_SOLID_COLORS = 32


def without_noise(values: list[Value], source: str) -> tuple[list[Value], dict[int, int]]:
    """Drop the colours that lossy saving or soft brushes left, and say which each stands for."""
    colors = sorted((v for v in values if v.is_color), key=lambda value: -value.pixels)
    if not colors:
        return values, {}
    rgb = np.array([list(bytes.fromhex(value.text[1:])) for value in colors])
    pixels = np.array([value.pixels for value in colors])
    noisy = len(colors) > 64
    mains = [0]
    for row in range(1, int((pixels > 5e-4 * pixels.sum()).sum()) if noisy else len(colors)):
        close = np.abs(rgb[mains] - rgb[row]).max(axis=1) <= (24 if noisy else 8)
        if not (close & (noisy or pixels[mains] > 10 * pixels[row])).any():
            mains.append(row)
    distances = np.stack([np.abs(rgb - rgb[main]).max(axis=1).astype(np.uint8) for main in mains])
    nearest, distance = distances.argmin(axis=0), distances.min(axis=0)
    # Among many shades, a rare colour may be a class or only a blend of two.
    doubtful = noisy and pixels[mains].min() < 0.02 * pixels.sum()
    blended = _blends([colors[row] for row in mains], rgb[mains]) > 1
    if doubtful or blended or pixels[distance <= 4].sum() < 0.6 * pixels.sum():
        raise picture_error(source)
    strays = np.flatnonzero((distance > 0) & (distance <= 48))
    aliases = {colors[row].key: colors[mains[nearest[row]]].key for row in strays}
    return [v for v in values if not v.is_color] + [colors[row] for row in mains], aliases


def picture_error(source: str) -> InputError:
    """The error for labels that have far too many values to be labels."""
    return InputError(
        f"{source} has the many shades of a picture, a JPEG or smoothed edges, so its classes are "
        "not clear. Give labels with one code or colour for each class, saved without loss as "
        "GeoTIFF or PNG, and resized by nearest neighbour if at all."
    )


def check_codes(values: list[Value], source: str) -> None:
    """Refuse bare codes of which many are thin, and fill their range as a picture's levels do."""
    bare = (v for v in values if v.is_thin and not (v.look.name or v.look.color))
    codes = [v.look.code for v in bare if v.look.code is not None]
    if len(codes) > _MOST_THIN_CODES and 3 * len(codes) > np.ptp(codes):
        raise picture_error(source)


def _blends(colors: list[Value], rgb: np.ndarray) -> int:
    """How many of the colours, commonest first, are thin and mix two that are not."""
    thin = np.array([each.is_thin for each in colors])
    mixed = np.zeros(thin.sum(), bool)
    for one, other in combinations(rgb[~thin][:_MOST_SOLID_COLORS], 2):
        step, offsets = other - one, rgb[thin] - one
        share = np.clip(offsets @ step / (step @ step), 0, 1)
        mixed |= np.abs(offsets - share[:, None] * step).max(axis=1) <= 2
    return int(mixed.sum())
