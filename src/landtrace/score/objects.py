"""Scores of whole objects: how many were found, merged or split, and how good their outlines are.

Polygons are in the pixels of the grid that they are scored on, and are compared a few thousand
at a time. Only numbers are kept of each.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import shapely

from landtrace.scene.features import repair
from landtrace.scene.grid import Grid, linear
from landtrace.score.shelf import Shelf
from landtrace.vector.matching import overlaps

MATCH_IOU = 0.5
_GROUP = 2048
_OUTLINE_POINTS = 32
# Metres. A vertex this near the line between its neighbours is no corner.
_STRAIGHT = 0.01
_ROUNDING = 1e-6

_OBJECT = np.dtype([("row", int), ("area", float), ("counts", bool), ("corners", int)])
_PAIR = np.dtype(
    [("true", int), ("predicted", int), ("area", float), ("iou", float), ("gap", float)]
)


@dataclass(frozen=True)
class ObjectScores:
    """Objects matched one to one at an IoU of 0.5. A score that is undefined is NaN.

    `merged` true objects lie mostly in a predicted one that holds most of another too. `split`
    ones hold most of two or more predicted ones. `iou` and `boundary_distance` are means over the
    matches; `corners` and `true_corners` are medians. `true_left_out` lie mostly off the scored
    ground.
    """

    true: int
    predicted: int
    matched: int
    precision: float
    recall: float
    f1: float
    merged: int
    split: int
    iou: float
    boundary_distance: float
    distance_unit: str
    corners: float
    true_corners: float
    true_left_out: int


class Shelves(NamedTuple):
    """Both sides' objects, and the pieces of ground on which they count."""

    true: Shelf
    predicted: Shelf
    ground: Shelf


@dataclass(frozen=True)
class ObjectTally:
    """What is kept of the objects of one scene, or of many."""

    matches: np.ndarray
    corners: np.ndarray
    true_corners: np.ndarray
    merged: int
    split: int
    true_left_out: int
    in_metres: bool

    @classmethod
    def joined(cls, tallies: Sequence[ObjectTally]) -> ObjectTally:
        """The objects of all the scenes together."""
        return cls(
            np.concatenate([each.matches for each in tallies]),
            np.concatenate([each.corners for each in tallies]),
            np.concatenate([each.true_corners for each in tallies]),
            sum(each.merged for each in tallies),
            sum(each.split for each in tallies),
            sum(each.true_left_out for each in tallies),
            all(each.in_metres for each in tallies),
        )

    def scores(self) -> ObjectScores:
        """The scores of these objects."""
        matched, predicted, true = len(self.matches), len(self.corners), len(self.true_corners)
        return ObjectScores(
            true=true,
            predicted=predicted,
            matched=matched,
            precision=matched / (predicted or np.nan),
            recall=matched / (true or np.nan),
            f1=2 * matched / (predicted + true or np.nan),
            merged=self.merged,
            split=self.split,
            iou=float(self.matches["iou"].sum()) / (matched or np.nan),
            boundary_distance=float(self.matches["gap"].sum()) / (matched or np.nan),
            distance_unit="m" if self.in_metres else "px",
            corners=float(np.median(self.corners)) if predicted else np.nan,
            true_corners=float(np.median(self.true_corners)) if true else np.nan,
            true_left_out=self.true_left_out,
        )


def tally_objects(
    shelves: Shelves, grid: Grid, map: Callable[..., Iterable[Any]] = map
) -> ObjectTally:
    """Compare the objects of one scene. `map` may run groups of them on threads."""
    parts = map(partial(_compare, grid), _groups(shelves))
    true, predicted, pairs = (np.concatenate(each) for each in zip(*parts, strict=True))
    true, predicted = true[true["row"].argsort()], predicted[predicted["row"].argsort()]
    matches = _one_to_one(pairs)
    # A match with an object that is mostly off the scored ground counts neither way.
    whole = true["counts"][matches["true"]] & predicted["counts"][matches["predicted"]]
    true["counts"][matches["true"][~whole]] = False
    predicted["counts"][matches["predicted"][~whole]] = False
    held = np.bincount(_mostly_inside(pairs, true, "true")["predicted"])
    pieces = np.bincount(_mostly_inside(pairs, predicted, "predicted")["true"], None, len(true))
    return ObjectTally(
        matches[whole],
        predicted["corners"][predicted["counts"]],
        true["corners"][true["counts"]],
        merged=int(held[held > 1].sum()),
        split=int((true["counts"] & (pieces > 1)).sum()),
        true_left_out=int((~true["counts"]).sum()),
        in_metres=grid.resolution is not None,
    )


class _Group(NamedTuple):
    """Neighbouring objects. `predicted` also has the rows of other groups that `true` may touch."""

    true_rows: np.ndarray
    true: np.ndarray
    predicted_rows: np.ndarray
    predicted: np.ndarray
    is_own: np.ndarray
    ground: np.ndarray


def _groups(shelves: Shelves) -> Iterator[_Group]:
    true, predicted, ground = shelves
    bounds = np.concatenate([true.bounds, predicted.bounds])
    for rows in _halved(bounds[:, :2], np.arange(len(bounds))):
        true_rows, own = rows[rows < len(true)], rows[rows >= len(true)] - len(true)
        near = np.union1d(own, predicted.near(true.bounds[true_rows]))
        around = np.concatenate([true.bounds[true_rows], predicted.bounds[near]])
        pieces = ground.take(ground.near(around))
        yield _Group(
            true_rows, true.take(true_rows), near, predicted.take(near), np.isin(near, own), pieces
        )


def _halved(points: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    """The rows, cut across their longer extent until each part is small."""
    if len(rows) <= _GROUP:
        yield np.sort(rows)
        return
    along = points[rows, np.ptp(points[rows], axis=0).argmax()]
    for half in np.array_split(rows[along.argsort(kind="stable")], 2):
        yield from _halved(points, half)


def _compare(grid: Grid, group: _Group) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The group's own true and predicted objects, and every overlap of its true ones."""
    ground = shapely.union_all(group.ground)
    shapely.prepare(ground)
    true_cut, true = _measured(group.true, group.true_rows, ground, grid)
    predicted_cut, predicted = _measured(group.predicted, group.predicted_rows, ground, grid)
    in_true, in_predicted, areas = overlaps(true_cut, predicted_cut)
    pairs = np.zeros(len(areas), _PAIR)
    pairs["true"], pairs["predicted"] = true["row"][in_true], predicted["row"][in_predicted]
    pairs["area"] = areas
    pairs["iou"] = areas / (true["area"][in_true] + predicted["area"][in_predicted] - areas)
    alike = pairs["iou"] > MATCH_IOU - _ROUNDING
    ours, theirs = true_cut[in_true[alike]], predicted_cut[in_predicted[alike]]
    both = shapely.normalize(np.r_[ours, theirs])  # so that it is no matter where a ring starts
    ours, theirs = shapely.boundary(_in_metres(both, grid)).reshape(2, -1)
    pairs["gap"][alike] = (_mean_distance(ours, theirs) + _mean_distance(theirs, ours)) / 2
    return true, predicted[group.is_own], pairs


def _measured(
    polygons: np.ndarray, rows: np.ndarray, ground: shapely.Geometry, grid: Grid
) -> tuple[np.ndarray, np.ndarray]:
    """The polygons cut to the scored ground, and what is kept of each."""
    cut = polygons.copy()
    crossing = ~shapely.covers(ground, polygons)
    cut[crossing & ~shapely.intersects(ground, polygons)] = None
    cut[crossing] = repair(shapely.intersection(cut[crossing], ground))
    objects = np.empty(len(rows), _OBJECT)
    objects["row"], objects["area"] = rows, np.nan_to_num(shapely.area(cut))
    objects["counts"] = objects["area"] >= shapely.area(polygons) / 2
    shells = shapely.get_exterior_ring(polygons)
    simple = shapely.simplify(_in_metres(shells, grid), _STRAIGHT, preserve_topology=False)
    objects["corners"] = shapely.get_num_coordinates(simple) - 1
    return cut, objects


def _in_metres(geometries: np.ndarray, grid: Grid) -> np.ndarray:
    """From pixels to ground metres, at the scale that holds where the geometries are."""
    if not len(geometries):
        return geometries
    middle = np.median(shapely.bounds(geometries)[:, :2], axis=0, keepdims=True)
    frame = grid.ground_frame(grid.to_world(middle))[0] @ linear(grid.transform)
    return shapely.transform(geometries, lambda points: (points - middle) @ frame.T)


def _mean_distance(outlines: np.ndarray, others: np.ndarray) -> np.ndarray:
    """How far each outline is from the other on average, at points evenly spaced along it."""
    along = (np.arange(_OUTLINE_POINTS) + 0.5) / _OUTLINE_POINTS
    points = shapely.line_interpolate_point(outlines[:, None], along, normalized=True)
    return shapely.distance(points, others[:, None]).mean(axis=1)


def _one_to_one(pairs: np.ndarray) -> np.ndarray:
    """The matches, best first, in which no object is used twice."""
    pairs = pairs[pairs["iou"] > MATCH_IOU - _ROUNDING]
    pairs = pairs[np.argsort(-pairs["iou"], kind="stable")]
    used: set[int] = set()
    kept = np.zeros(len(pairs), bool)
    for index, (true, predicted) in enumerate(zip(pairs["true"], ~pairs["predicted"], strict=True)):
        if true not in used and predicted not in used:
            used.update((true, predicted))
            kept[index] = True
    return pairs[kept]


def _mostly_inside(pairs: np.ndarray, objects: np.ndarray, side: str) -> np.ndarray:
    """The pairs that hold more than half of this side's object: one for each, the best."""
    own = objects[pairs[side]]
    pairs = pairs[own["counts"] & (pairs["area"] > own["area"] * (0.5 + _ROUNDING))]
    pairs = pairs[np.argsort(-pairs["iou"], kind="stable")]
    return pairs[np.unique(pairs[side], return_index=True)[1]]
