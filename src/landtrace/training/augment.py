"""Random changes to training crops. A crop is a dict of (rows, columns[, channels]) planes."""

import math
from functools import partial

import cv2
import numpy as np

from landtrace.scene.kernels import OPENCV_CHANNELS, filtered
from landtrace.scene.legend import UNLABELLED
from landtrace.scene.scene import UNKNOWN_HEIGHT

PICTURES = ("image", "before")

Planes = dict[str, np.ndarray]
_OUTSIDE = {"target": UNLABELLED, "height": UNKNOWN_HEIGHT}
_SMOOTH = (*PICTURES, "height")


def log_uniform(random: np.random.Generator, low: float, high: float) -> float:
    """A factor between `low` and `high`, as likely to be doubled as halved."""
    return math.exp(random.uniform(math.log(low), math.log(high)))


def cut(planes: Planes, to_source: np.ndarray, size: int) -> Planes:
    """A square of each plane. `to_source` is the 2x3 map from its pixels to the planes'."""
    crop = {}
    for name, plane in planes.items():
        method = cv2.INTER_LINEAR if name in _SMOOTH else cv2.INTER_NEAREST
        warp = partial(
            cv2.warpAffine,
            M=to_source,
            dsize=(size, size),
            flags=method | cv2.WARP_INVERSE_MAP,
            borderValue=_OUTSIDE.get(name, 0),
        )
        crop[name] = filtered(warp, plane) if plane.ndim == 3 else warp(plane)
    return crop


def paste_box(crop: Planes, donor: Planes, random: np.random.Generator) -> None:
    """Replace a box of `crop` by the donor's, so that no answer can lean on its surroundings."""
    box = _box(len(crop["target"]), random)
    for name, plane in crop.items():
        plane[box] = donor[name][box]


def _box(size: int, random: np.random.Generator) -> tuple[slice, slice]:
    rows, columns = random.integers(size // 4, size * 3 // 4 + 1, 2)
    top, left = random.integers(0, (size - rows + 1, size - columns + 1))
    return slice(top, top + rows), slice(left, left + columns)


def relight(
    image: np.ndarray, strength: float, gray: bool, random: np.random.Generator
) -> np.ndarray:
    """The picture as another sensor might see it on another day. `strength` 1 is harsh."""
    bands = image.shape[2]
    if bands > OPENCV_CHANNELS:
        halves = np.array_split(image, 2, axis=2)
        return np.dstack([relight(half.copy(), strength, gray, random) for half in halves])
    average = np.full((bands, bands), 1 / bands)
    colourless = gray and random.random() < 0.08
    saturation = 0 if colourless else math.exp(random.uniform(-0.7, 0.6) * strength)
    mixing = average + saturation * (np.eye(bands) - average)
    if not colourless:
        crosstalk = random.normal(0, 0.15 * strength, (bands, bands))
        mixing += crosstalk - crosstalk.mean(axis=1, keepdims=True)
        mixing *= np.exp(random.normal(0, 0.06 * strength, (bands, 1)))
    tone = _tone_curve(strength, random)
    lit = cv2.LUT(cv2.transform(_degrade(image, strength, random), mixing), tone)
    lit = lit.reshape(image.shape)
    # Nodata is black whatever the light.
    return cv2.copyTo(lit, np.not_equal(_brightest(image), 0).view(np.uint8)).reshape(image.shape)


def _brightest(image: np.ndarray) -> np.ndarray:
    return np.maximum.reduce(cv2.split(image))


def _tone_curve(strength: float, random: np.random.Generator) -> np.ndarray:
    gamma, gain = np.exp(random.uniform((-0.4, -0.55), (0.4, 0.35)) * strength)
    haze = random.uniform(-0.1, 0.25) * strength
    levels = (np.arange(256) / 255) ** gamma
    return np.clip(255 * gain * (haze + (1 - haze) * levels) + 0.5, 0, 255).astype(np.uint8)


def _degrade(image: np.ndarray, strength: float, random: np.random.Generator) -> np.ndarray:
    """Now and then coarser, sharper, noisier or compressed."""
    size = image.shape[1::-1]
    blur, sharpen, noise, compress = random.random(4) < np.multiply((0.2, 0.15, 0.1, 0.1), strength)
    if blur:
        factor = random.uniform(0.45, 0.8)
        small = cv2.resize(image, None, fx=factor, fy=factor, interpolation=cv2.INTER_LINEAR)
        image = cv2.resize(small, size, interpolation=cv2.INTER_LINEAR)
    elif sharpen:
        amount = random.uniform(0.4, 1.5)
        image = cv2.addWeighted(image, 1 + amount, cv2.GaussianBlur(image, (5, 5), 0), -amount, 0)
    if noise:
        grain = random.integers(0, 256, image.shape, np.uint8)
        amount = random.uniform(0.02, 0.1)
        image = cv2.addWeighted(image, 1, grain, amount, -127.5 * amount)
    if compress and image.shape[2:] == (3,):
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(random.integers(30, 80))]
        decoded = cv2.imdecode(cv2.imencode(".jpg", image, quality)[1], cv2.IMREAD_COLOR)
        image = image if decoded is None else decoded
    return image


def misalign(crop: Planes, random: np.random.Generator) -> None:
    """Swap the dates half of the time, and move one by a few pixels."""
    if random.random() < 0.5:
        moved = np.column_stack([np.eye(2), random.normal(0, 1.2, 2)])
        crop.update(cut({"before": crop["before"]}, moved, len(crop["before"])))
    if random.random() < 0.5:
        crop["image"], crop["before"] = crop["before"], crop["image"]


def roughen_height(height: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The heights as a coarser survey with a poorer ground model would give them."""
    unknown = height < 0
    rough = np.maximum(height, 0)
    if random.random() < 0.5:
        rough = cv2.GaussianBlur(rough, (5, 5), random.uniform(0.4, 1.1)).reshape(height.shape)
    ground = random.normal(0, random.uniform(0, 0.3), (6, 6)).astype(np.float32)
    error = cv2.resize(ground, height.shape[1::-1], interpolation=cv2.INTER_LINEAR)[..., None]
    rough = np.maximum(rough * log_uniform(random, 0.85, 1.18) + error, 0)
    rough[unknown] = UNKNOWN_HEIGHT
    return rough


def withhold_height(height: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The heights, now and then with a hole or all unknown, so that a model can do without."""
    draw = random.random()
    if draw > 0.42:
        return height
    kept = height.copy()
    kept[_box(len(height), random) if draw > 0.28 else ...] = UNKNOWN_HEIGHT
    return kept
