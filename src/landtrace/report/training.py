"""`report.html` for training: curves, the confusion matrix and the worst tiles."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from landtrace.report import pictures
from landtrace.report.content import ScoredTile, TrainingReport
from landtrace.report.page import model_facts, write_page
from landtrace.report.thumbnails import Frame, Thumbnail

MAX_CURVES = 12
MAX_CURVE_POINTS = 300
MAX_MATRIX_CLASSES = 30
MAX_TILES = 12
TILE_PX = 320
TILE_BYTES = 40_000


@dataclass(frozen=True)
class Curve:
    """Points from 0 to 1 on both axes, and the step and values at the axes' ends."""

    title: str
    points: list[list[float]]
    last_step: int
    values: list[float]
    last: float


def write_training_report(path: str | Path, report: TrainingReport) -> None:
    """Write the report of a training run."""
    counts = np.asarray(report.confusion, np.int64)
    truth, predicted, hits = counts.sum(axis=1), counts.sum(axis=0), counts.diagonal()
    commonest = np.sort(np.argsort(-truth, kind="stable")[:MAX_MATRIX_CLASSES])
    with np.errstate(invalid="ignore"):
        ratios = hits / np.array([truth + predicted - hits, predicted, truth])
    curves = (_curve(title, points) for title, points in report.curves.items())
    worst = sorted(report.worst_tiles, key=lambda tile: tile.score)[:MAX_TILES]
    write_page(
        path,
        "training.html",
        report=report,
        curves=[curve for curve in curves if curve][:MAX_CURVES],
        scores=list(zip(report.classes, truth.tolist(), ratios.T.tolist(), strict=True)),
        matrix_classes=[report.classes[index] for index in commonest],
        matrix=(counts / np.maximum(truth, 1)[:, None])[np.ix_(commonest, commonest)].tolist(),
        thumbnails=[_thumbnail(tile, report) for tile in worst],
        model=model_facts(report.model),
        notes=report.notes,
    )


def _curve(title: str, pairs: Sequence[tuple[float, float]]) -> Curve | None:
    points = np.array(pairs, float).reshape(-1, 2)
    points = points[np.isfinite(points).all(axis=1)]
    if not len(points):
        return None
    last_step = points[:, 0].max()
    parts = np.array_split(points, min(len(points), MAX_CURVE_POINTS))
    points = np.array([part.mean(axis=0) for part in parts])
    low = np.array([0, points[:, 1].min()])
    high = np.array([last_step, points[:, 1].max()])
    unit = np.divide(points - low, high - low, out=np.full_like(points, 0.5), where=high > low)
    return Curve(title, unit.tolist(), int(last_step), [low[1], high[1]], points[-1, 1])


def _thumbnail(tile: ScoredTile, report: TrainingReport) -> Thumbnail:
    scale = min(1, TILE_PX / max(tile.truth.shape))
    size = [max(1, round(side * scale)) for side in tile.truth.shape[::-1]]
    colours = pictures.palette([each.color for each in report.classes])
    if report.model.task != "landcover":
        colours[1] = pictures.CLEAR  # the background

    def photo(image: np.ndarray) -> str:
        small = cv2.resize(
            pictures.bgr(image, report.model.bands), size, interpolation=cv2.INTER_AREA
        )
        return pictures.jpeg(small, TILE_BYTES)

    def painted(indices: np.ndarray) -> str:
        small = cv2.resize(indices.astype(np.uint8), size, interpolation=cv2.INTER_NEAREST_EXACT)
        return pictures.png(small + np.uint8(1), colours, TILE_BYTES)  # 255, ignored, wraps to 0

    image = photo(tile.image)
    frames = [] if tile.before is None else [Frame("before", photo(tile.before))]
    frames += [
        Frame("after" if frames else "image", image),
        Frame("labels", image, painted(tile.truth)),
        Frame("predicted", image, painted(tile.predicted)),
    ]
    return Thumbnail(frames, {"tile": tile.name, "score": tile.score})
