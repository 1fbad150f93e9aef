"""Draws cloud, water, snow and sand over training crops.

The real tiles have hardly any, and a network that has seen none takes whatever is smooth and white
or blue for a roof. Unlike a roof, these have no straight sides. Sizes are in pixels of 0.3 m.
"""

import cv2
import numpy as np

WATERS = np.array(
    [(25, 60, 120), (55, 110, 170), (70, 165, 175), (35, 60, 65), (120, 135, 145), (140, 120, 90)]
)
SNOW_AND_SAND = np.array([(235, 238, 245), (200, 212, 232), (225, 210, 180), (205, 170, 125)])


def draw(image, random):
    """The picture under one of the covers, and how opaque that is at each pixel, from 0 to 1."""
    cover = random.choice((_cloud, _water, _snow_or_sand), p=(0.6, 0.25, 0.15))
    picture, opacity = _over(image, *cover(len(image), random))
    if cover is _water and random.random() < 0.3:
        picture, cloudy = _over(picture, *_cloud(len(image), random))
        opacity = np.maximum(opacity, cloudy)
    picture += random.normal(0, random.uniform(0, 2), (*opacity.shape, 1))
    return picture.clip(1, 255).astype(np.uint8), opacity


def _over(image, colours, opacity):
    return image + (colours - image) * opacity[..., None], opacity


def _cloud(size, random):
    depth = _fractal(size, 2 ** random.uniform(5, 8.5), random) + random.uniform(-1.1, 1.2)
    opacity = np.clip(depth * 2 ** random.uniform(-0.7, 2), 0, 1)
    billows = _fractal(size, 2 ** random.uniform(4, 7), random) * random.uniform(0, 18)
    light = random.uniform(175, 275) + billows + depth * random.uniform(0, 12)
    return light[..., None] * random.normal(1, 0.025, 3), opacity


def _water(size, random):
    colour = _varied(WATERS, size, random) * np.exp(random.normal(0, 0.2))
    waves = _ripples(size, random)
    colour += waves[..., None] * random.uniform(0, 3.5) ** 2
    if random.random() < 0.5:  # foam or glitter, in patches
        crests = waves + _fractal(size, 2 ** random.uniform(3, 7), random) - random.uniform(0.5, 3)
        colour = _over(colour, 245, np.clip(crests * random.uniform(0.2, 1.5), 0, 1))[0]
    return colour, _patches(size, random)


def _snow_or_sand(size, random):
    relief = _ripples(size, random) * random.uniform(0, 3) ** 2
    return _varied(SNOW_AND_SAND, size, random) + relief[..., None], _patches(size, random)


def _varied(colours, size, random):
    """One of the colours, changing slowly across the crop."""
    colour = random.choice(colours) * random.normal(1, 0.04, 3)
    shade = _fractal(size, 2 ** random.uniform(5, 8), random) * random.uniform(0, 0.08)
    return colour * (1 + shade[..., None] * random.normal(1, 0.3, 3))


def _patches(size, random):
    """Wide areas with a winding shore, which often fill the crop."""
    depth = _fractal(size, 2 ** random.uniform(6.5, 9), random) + random.uniform(-0.5, 2.5)
    return np.clip(depth * 2 ** random.uniform(1.5, 5), 0, 1)


def _ripples(size, random):
    across = 2 ** random.uniform(0.5, 4)
    return _noise(size, across, across * 2 ** random.uniform(0, 2.5), random)


def _fractal(size, largest, random):
    """Noise with a spread of about 1, from `largest` pixels down to the finest."""
    scales = largest / 2.0 ** np.arange(int(np.log2(largest)))
    weights = random.uniform(0.2, 0.65) ** np.arange(len(scales))
    weights /= np.linalg.norm(weights)
    return sum(w * _noise(size, s, s, random) for w, s in zip(weights, scales, strict=True))


def _noise(size, across, along, random):
    """Smooth noise whose grains are `across` by `along` pixels, at any angle."""
    reach = int(0.75 * size / across) + 3
    turn = cv2.getRotationMatrix2D((0, 0), random.uniform(0, 360), 1)[:, :2] / [[across], [along]]
    to_noise = np.column_stack([turn, reach + random.random(2) - turn.sum(axis=1) * size / 2])
    noise = random.standard_normal((2 * reach + 1,) * 2, np.float32)
    return cv2.warpAffine(
        noise, to_noise, (size, size), None, cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    )
