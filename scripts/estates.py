"""Draws housing estates, furrows and earthworks on the open ground of training crops.

The real tiles have few fenced yards or worked fields, and a network that has seen none takes them
for roofs. Sizes are in pixels of 0.3 m.
"""

import math

import cv2
import numpy as np

ROOFS = np.array(
    [(95, 93, 90), (120, 112, 100), (105, 88, 72), (60, 60, 64), (150, 148, 145), (150, 90, 68)]
)
GROUNDS = np.array([(105, 82, 62), (82, 100, 60), (135, 122, 92), (92, 86, 68), (165, 145, 120)])
_SUBPIXEL_BITS = 3


def draw(crop, random):
    """Change a crop's image and target in place. Real buildings stay as they are."""
    image, target = crop["image"], crop["target"]
    free = cv2.dilate(target, np.ones((5, 5), np.uint8)) == 0
    estate = Estate(image, free, random)
    worked = random.random()
    if worked < 0.15:
        estate.plough()
    elif worked < 0.55:
        estate.grade()
    if random.random() < (0.35 if worked < 0.55 else 1):
        estate.build()
    picture = cv2.GaussianBlur(estate.picture, (0, 0), random.uniform(0.5, 1.3))
    picture = picture + random.normal(0, random.uniform(0.5, 3), (*target.shape, 1))
    image[free] = picture[free].clip(1, 255)
    target[free & (estate.roofs > 0)] = 1


class Estate:
    """A picture being drawn on, in a frame that is turned, scaled and lit at random."""

    def __init__(self, image, free, random):
        self.picture, self.free, self.random = image.copy(), free, random
        self.roofs = np.zeros(free.shape, np.uint8)
        angle, scale = random.uniform(0, 2 * math.pi), random.uniform(0.6, 1.25)
        cos, sin = scale * math.cos(angle), scale * math.sin(angle)
        self.turn = np.array([[cos, sin], [-sin, cos]])
        sun = random.uniform(0, 2 * math.pi)
        self.sun = np.array([math.cos(sun), math.sin(sun)])
        self.shadow = -self.sun * random.uniform(2, 13)
        self.darkness = random.uniform(0.2, 0.6)
        self.relief = random.uniform(0.1, 0.4)
        self.light = random.uniform(0.7, 1.25)

    def plough(self):
        """Furrows over bare soil."""
        rows, columns = np.indices(self.free.shape, np.float32)
        across = (columns * self.turn[0, 0] + rows * self.turn[0, 1]) / self.random.uniform(0.7, 3)
        furrows = 1 + self.random.uniform(0.02, 0.14) * np.sin(across + 0.3 * np.sin(across / 7))
        self.picture = (self._levelled() * furrows[..., None]).clip(0, 255).astype(np.uint8)

    def grade(self):
        """Earth that machines have scraped: streaks of every width, in one or two directions."""
        random, size = self.random, len(self.free)
        picture = self._levelled()
        for _ in range(random.integers(3, 7)):
            across = 2 ** random.uniform(0.8, 5.5)
            along = across * 2 ** random.uniform(1, 5)
            noise = random.normal(size=(128, 128)).astype(np.float32)
            turn = self.turn[::-1] * (1, -1) if random.random() < 0.15 else self.turn
            to_noise = np.column_stack([turn / [[across], [along]], (64, 64)])
            flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
            streaks = cv2.warpAffine(noise, to_noise, (size, size), None, flags, cv2.BORDER_WRAP)
            if random.random() < 0.5:  # tracks and heaps, with sharp sides
                streaks = np.clip(3 * (streaks - random.uniform(0.5, 1.3)), 0, 2.5)
            tone = random.normal(0, 0.11) * random.normal(1, 0.15, 3).astype(np.float32)
            picture *= 1 + streaks[..., None] * tone
        self.picture = picture.clip(0, 255).astype(np.uint8)

    def build(self):
        """Rows of plots, back to back between streets."""
        random = self.random
        if random.random() < 0.7:
            self.picture = self._levelled().clip(0, 255).astype(np.uint8)
        width, depth, street = random.uniform((42, 95, 24), (80, 160, 40))
        left, back = -300 - random.uniform(0, width), random.uniform(-170, 170)
        paving, road = (self._colour(np.full((1, 3), level)) for level in (185, 120))
        plots = [
            (x, back + row * (2 * depth + street), side)
            for x in np.arange(left, 300, width)
            for row in (-1, 0, 1)
            for side in (-1, 1)
        ]
        plots = [p for p in plots if self._is_near(box(p[0], p[1], width, p[2] * depth))]
        fence, built = random.uniform(0.25, 0.75), random.uniform(0.3, 1.3)
        for x, y, side in plots:
            self._tint(box(x, y, width, side * depth), np.exp(random.normal(0, 0.07, 3) / 2))
            self._tint(box(x, y, width, side * depth), random.uniform(0.88, 1.12))
            self._fill(box(x - 1, y + side * depth, width + 2, side * (street / 2 + 1)), road)
            self._fill(box(x, y + side * (depth - 7), width, side * 4), paving)
        for x, y, side in plots:
            thick = random.uniform(1.2, 4)
            self._tint(box(x, y, thick, side * depth * 0.7), fence)
            self._tint(box(x, y, width, side * thick / 2), fence)
            if random.random() < 0.5:
                self._tint(box(x, y + side * depth * 0.7, width, side * thick), fence)
        houses = [
            self._plan(*plot, width, depth, paving) for plot in plots if random.random() < built
        ]
        houses = [wings for wings in houses if all(map(self._is_free, wings))]
        self._cast_shadows([wing for wings in houses for wing in wings])
        for wings in houses:
            colour = self._colour(ROOFS)
            for wing in wings:
                self._roof(wing, colour)

    def _plan(self, x, y, side, width, depth, paving):
        """Lay a driveway, and give the wings of the house that it leads to."""
        random = self.random
        wide, long = width * random.uniform(0.62, 0.9), random.uniform(32, depth * 0.48)
        left, front = x + (width - wide) / 2, depth - random.uniform(24, 34)
        wings = [box(left, y + side * front, wide, -side * long)]
        for start, heading in ((front - 12, side), (front - long + 12, -side)):
            part = wide * random.uniform(0.35, 0.65)
            edge = left + random.choice((0, wide - part))
            if heading == side:
                self._fill(
                    box(edge + 2, y + side * front, part - 4, side * (depth - front)), paving
                )
            if random.random() < 0.7:
                wings.insert(0, box(edge, y + side * start, part, heading * random.uniform(17, 27)))
        return wings

    def _cast_shadows(self, wings):
        shade = np.zeros_like(self.roofs)
        for wing in wings:
            swept = self._pixels(np.vstack([wing, wing + self.shadow]))
            cv2.fillConvexPoly(shade, cv2.convexHull(swept), 1, shift=_SUBPIXEL_BITS)
        self.picture[shade > 0] = self.picture[shade > 0] * self.darkness

    def _roof(self, corners, colour):
        """A hipped or gabled roof, each face as bright as it is turned to the sun."""
        low, high = corners.min(axis=0), corners.max(axis=0)
        half = (high - low) / 2
        inset = np.where(half > half.min(), self.random.choice((0, 1, 1)) * half.min(), half)
        ridge = np.clip(corners, low + inset, np.maximum(high - inset, low + inset))
        for one, other in ((0, 1), (1, 2), (2, 3), (3, 0)):
            outward = np.sign((corners[one] + corners[other] - low - high).round(3))
            face = np.array([corners[one], corners[other], ridge[other], ridge[one]])
            self._fill(face, colour * (1 + self.relief * outward @ self.sun))
        cv2.fillConvexPoly(self.roofs, self._pixels(corners), 1, shift=_SUBPIXEL_BITS)

    def _levelled(self):
        """The ground as lawn or soil, with a little of its own texture."""
        texture = self.picture - self.picture.mean(axis=(0, 1), dtype=np.float32)
        return self._colour(GROUNDS) + texture * self.random.uniform(3, 14) / (texture.std() + 1)

    def _colour(self, choices):
        jitter = np.exp(self.random.normal(0, 0.04, 3) + self.random.normal(0, 0.13))
        return (self.random.choice(choices) * self.light * jitter).astype(np.float32)

    def _pixels(self, points):
        return ((points @ self.turn + len(self.free) / 2) * 2**_SUBPIXEL_BITS).astype(np.int32)

    def _mask(self, points):
        """The window of the picture that a polygon touches, and the polygon's mask there."""
        pixels = self._pixels(points)
        low = np.clip(pixels.min(axis=0) >> _SUBPIXEL_BITS, 0, len(self.free) - 1)
        high = np.clip((pixels.max(axis=0) >> _SUBPIXEL_BITS) + 2, low + 1, len(self.free))
        mask = np.zeros((high - low)[::-1], np.uint8)
        cv2.fillConvexPoly(mask, pixels - (low << _SUBPIXEL_BITS), 1, shift=_SUBPIXEL_BITS)
        return (slice(low[1], high[1]), slice(low[0], high[0])), mask

    def _is_near(self, points):
        return self._mask(points)[1].any()

    def _is_free(self, points):
        window, mask = self._mask(points)
        return self.free[window][mask > 0].all()

    def _fill(self, points, colour):
        colour = colour.clip(0, 255).tolist()
        cv2.fillConvexPoly(self.picture, self._pixels(points), colour, shift=_SUBPIXEL_BITS)

    def _tint(self, points, gain):
        window, mask = self._mask(points)
        part = self.picture[window]
        cv2.copyTo(cv2.transform(part, np.eye(3) * gain), mask, part)


def box(x, y, width, height):
    """The corners of a rectangle, in order."""
    return np.array([(x, y), (x + width, y), (x + width, y + height), (x, y + height)], float)
