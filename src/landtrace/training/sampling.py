"""Batches of augmented crops. A batch is a function of the seed and its number alone."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import count

import cv2
import numpy as np

from landtrace.model.card import ModelCard
from landtrace.predict.block import inputs_for
from landtrace.scene.legend import UNLABELLED
from landtrace.training import augment
from landtrace.training.augment import PICTURES, Planes
from landtrace.training.dataset import Example
from landtrace.training.recipes import Recipe

NO_EDGE, EDGE, MAYBE_EDGE = range(3)
_EDGE_REACH = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5))
_CROPS_PER_READ = 8
# Land cover is told apart by its colours, so they may change least.
_COLOUR_STRENGTH = {"buildings": 1.0, "change": 1.0, "landcover": 0.6}


@dataclass(frozen=True)
class Pool:
    """Examples of one source, their share of the crops, and a zoom in place of the recipe's."""

    examples: Sequence[Example]
    share: float = 1.0
    zoom: tuple[float, float] | None = None
    edit: Callable[[Planes, np.random.Generator], None] | None = None
    """Changes each crop in place, before its light is disturbed."""


class Crops:
    """Draws batches from pools, holding at most `cache_mb` of their examples in memory."""

    def __init__(
        self, pools: Sequence[Pool], card: ModelCard, recipe: Recipe, seed: int, cache_mb: float
    ) -> None:
        self.card = card
        self.recipe = recipe
        self.seed = seed
        self.examples = [example for pool in pools for example in pool.examples]
        self.pool_of = [pool for pool in pools for _ in pool.examples]
        self.chances = np.concatenate([self._chances(pool) for pool in pools])
        self.cumulative = np.cumsum(self.chances.sum(axis=1))
        pixel_bytes = 3 + sum(4 if name == "height" else n for name, n in card.inputs.items())
        typical_mb = np.mean([math.prod(each.shape) for each in self.examples]) * pixel_bytes / 1e6
        self.resident = max(4, int(cache_mb / typical_mb))

    @property
    def pixels(self) -> int:
        """The size of all examples together."""
        return sum(math.prod(example.shape) for example in self.examples)

    def _chances(self, pool: Pool) -> np.ndarray:
        """For each example and class, the chance that a crop is centred on that class there."""
        counts = np.array([example.counts for example in pool.examples], float)
        chances = counts / counts.sum()
        if self.recipe.balance:
            within_class = counts / np.maximum(counts.sum(axis=0), 1)
            chances = 0.6 * chances + 0.4 * within_class / within_class.sum()
        return chances * pool.share

    def batches(self, size: int, first: int, stride: int, threads: int) -> Iterator[Planes]:
        """Batches `first`, `first + stride` and so on for ever, made ahead on threads."""
        make = partial(self.batch, size=size, load=lru_cache(self.resident + size)(self._load))
        with ThreadPoolExecutor(threads, "crops") as workers:
            yield from workers.map(make, count(first, stride), buffersize=threads)

    def batch(self, number: int, size: int, load: Callable[[int], Planes] | None = None) -> Planes:
        """`size` crops, stacked."""
        random = np.random.default_rng([self.seed, 0, number])
        load = load or self._load

        def draw() -> Planes:
            index = self._choose(number * size, random)
            return self._crop(load(index), index, random)

        crops = []
        for _ in range(size):
            crop = draw()
            if random.random() < self.recipe.mix:
                augment.paste_box(crop, draw(), random)
            crops.append(crop)
        return {name: np.stack([crop[name] for crop in crops]) for name in crops[0]}

    def _choose(self, crops_so_far: int, random: np.random.Generator) -> int:
        if len(self.examples) > self.resident:
            # Draw from a slowly moving stretch of one endless sequence, which the cache can hold.
            place = crops_so_far // _CROPS_PER_READ + int(random.integers(self.resident))
            random = np.random.default_rng([self.seed, 1, place])
        return int(np.searchsorted(self.cumulative, random.random() * self.cumulative[-1], "right"))

    def _load(self, index: int) -> Planes:
        labelled = self.examples[index].read()
        planes = {"target": labelled.target, **inputs_for(self.card, labelled.inputs)}
        if self.card.task == "buildings" and labelled.instances is not None:
            ids = labelled.instances
            planes["instances"] = np.where(ids > 0, ids % 65521 + 1, 0).astype(np.uint16)
        return planes

    def _crop(self, planes: Planes, index: int, random: np.random.Generator) -> Planes:
        crop = augment.cut(
            planes, self._placement(planes["target"], index, random), self.recipe.crop
        )
        if edit := self.pool_of[index].edit:
            edit(crop, random)
        if self.card.task == "buildings":
            crop["edge"] = edges(crop["target"], crop.pop("instances", None))
        if strength := self.recipe.colour * _COLOUR_STRENGTH[self.card.task]:
            self._disturb(crop, strength, random)
        if "height" in crop:
            crop["true_height"] = crop["height"].copy()
        if self.card.height == "optional":
            crop["height"] = augment.withhold_height(crop["height"], random)
        return crop

    def _disturb(self, crop: Planes, strength: float, random: np.random.Generator) -> None:
        if "before" in crop:
            augment.misalign(crop, random)
        if "height" in crop:
            crop["height"] = augment.roughen_height(crop["height"], random)
        for name in PICTURES:
            if name in crop:
                crop[name] = augment.relight(crop[name], strength, self.card.accepts_gray, random)

    def _placement(self, target: np.ndarray, index: int, random: np.random.Generator) -> np.ndarray:
        """The map from a crop's pixels to the example's."""
        recipe = self.recipe
        zoom = augment.log_uniform(random, *(self.pool_of[index].zoom or recipe.zoom))
        angle = random.integers(4) * math.pi / 2 if recipe.turns else 0.0
        if recipe.angles and random.random() < 0.5:
            angle = random.uniform(0, 2 * math.pi)
        cos, sin = round(math.cos(angle), 9), round(math.sin(angle), 9)
        mirror = random.choice((-1, 1), 2) if recipe.flips else (1, 1)
        linear = np.array([[cos, -sin], [sin, cos]]) * mirror / zoom

        extent = np.array(target.shape[::-1])
        reach = np.minimum(recipe.crop / zoom, extent) / 2
        anchor = self._anchor(target, index, random) + random.uniform(-0.9, 0.9, 2) * reach
        centre = np.clip(anchor, reach, extent - reach) - 0.5
        origin = centre - linear @ np.full(2, (recipe.crop - 1) / 2)
        return np.column_stack([linear, origin.round()])

    def _anchor(self, target: np.ndarray, index: int, random: np.random.Generator) -> np.ndarray:
        """The (x, y) of a labelled pixel that the crop is to hold."""
        chances = self.chances[index]
        wanted = random.choice(len(chances), p=chances / chances.sum())
        for step in (4, 1):
            sparse = target[::step, ::step]
            if len(places := np.flatnonzero(sparse == wanted)):
                return step * np.array(divmod(random.choice(places), sparse.shape[1]))[::-1]
        return random.random(2) * target.shape[::-1]


def edges(target: np.ndarray, instances: np.ndarray | None) -> np.ndarray:
    """Where outlines run. Inside a mask's blob there may be walls that it does not show."""
    inside = (target == 1).view(np.uint8)
    ids = inside if instances is None else instances
    outline = cv2.morphologyEx(ids, cv2.MORPH_GRADIENT, _EDGE_REACH) > 0
    kinds = inside * np.uint8(MAYBE_EDGE if instances is None else NO_EDGE)
    kinds[outline] = EDGE
    kinds[cv2.dilate(target, _EDGE_REACH) == UNLABELLED] = UNLABELLED
    return kinds
