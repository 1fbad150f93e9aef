"""What a report shows. Jobs fill these; importing them loads no drawing or template code."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np

    from landtrace.model.card import ModelCard
    from landtrace.report.objects import Objects
    from landtrace.scene.classes import LandClass
    from landtrace.scene.layer import Layer

PICTURE_PIXELS = 3200 * 3200
MAX_VIEWS = 48
MAX_THUMBNAILS = 24


def preview_factor(pixels: int) -> int:
    """By how much (a power of two) a report shrinks a scene that has this many occupied pixels."""
    factor = 1
    while pixels > PICTURE_PIXELS * factor**2:
        factor *= 2
    return factor


@dataclass(frozen=True)
class View:
    """One scene, or one tile of a batch, with its result.

    `result` holds class codes (open it with `nearest=True`), or metres when the report has no
    legend. A preview is the same imagery already shrunk, which saves decoding it again.
    With `probabilities` and no objects, the least certain places become the thumbnails.
    """

    image: Layer
    result: Layer
    before: Layer | None = None
    preview: Layer | None = None
    before_preview: Layer | None = None
    probabilities: Layer | None = None
    name: str = ""

    @property
    def bands(self) -> Sequence[str] | None:
        """The names of the image's bands, if it has any."""
        return getattr(self.image, "bands", None)


@dataclass(frozen=True)
class LegendRow:
    """A class with its totals. Codes that have no row, such as background, are not painted."""

    land_class: LandClass
    area_m2: float | None = None
    count: int | None = None


@dataclass(frozen=True)
class Report:
    """The report of a job. For a batch, give at most `MAX_VIEWS` views and the `tile_count`."""

    title: str
    views: Sequence[View]
    legend: Sequence[LegendRow] = ()
    objects: Objects | None = None
    figures: Mapping[str, object] = field(default_factory=dict)
    inputs: Mapping[str, object] = field(default_factory=dict)
    model: ModelCard | None = None
    settings: Mapping[str, object] = field(default_factory=dict)
    notes: Sequence[str] = ()
    tile_count: int | None = None


@dataclass(frozen=True)
class ScoredTile:
    """A validation tile: uint8 images, and (rows, columns) class indices with 255 = ignored."""

    name: str
    score: float
    image: np.ndarray
    truth: np.ndarray
    predicted: np.ndarray
    before: np.ndarray | None = None


@dataclass(frozen=True)
class TrainingReport:
    """The report of a training run.

    `curves` maps a title to its (step, value) points. `confusion` counts pixels, with a row for
    each true class and a column for each predicted one, in the order of `classes`.
    """

    model: ModelCard
    classes: Sequence[LandClass]
    curves: Mapping[str, Sequence[tuple[float, float]]]
    confusion: np.ndarray
    worst_tiles: Sequence[ScoredTile] = ()
    figures: Mapping[str, object] = field(default_factory=dict)
    inputs: Mapping[str, object] = field(default_factory=dict)
    settings: Mapping[str, object] = field(default_factory=dict)
    notes: Sequence[str] = ()
