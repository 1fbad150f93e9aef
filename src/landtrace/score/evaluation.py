"""What `evaluate` returns, and how it reads."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from landtrace.scene.classes import LandClass
from landtrace.score.confusion import Confusion, mean
from landtrace.score.objects import ObjectScores
from landtrace.score.protocols import PROTOCOLS, Protocol

_TITLES = {"iou": "IoU", "miou": "mIoU", "f1": "F1", "mean_f1": "mean F1", "oa": "OA"}
_BY_CLASS = ("precision", "recall", "f1", "iou")
_COLUMNS = (*_BY_CLASS, "oa", "kappa")


@dataclass(frozen=True)
class ClassScores:
    """One class against all others. `in_mean` says whether the protocol averages it."""

    code: int
    name: str
    precision: float
    recall: float
    f1: float
    iou: float
    oa: float
    kappa: float
    true_pixels: int
    predicted_pixels: int
    in_mean: bool


@dataclass(frozen=True)
class Evaluation:
    """Scores under one protocol. One that is undefined is NaN.

    `precision`, `recall`, `f1` and `iou` are those of the building or changed class, or for land
    cover the means over the classes. `miou` and `mean_f1` are always means. `confusion` has a row
    for each true class and a column for each predicted one, in the order of `classes`.
    """

    protocol: str
    description: str
    precision: float
    recall: float
    f1: float
    iou: float
    miou: float
    mean_f1: float
    oa: float
    kappa: float
    classes: list[ClassScores]
    confusion: list[list[int]]
    objects: ObjectScores | None
    pairs: int
    pixels: int
    unpredicted_pixels: int
    unlabelled_pixels: int
    pixel_size_m: float | None
    notes: list[str]

    def summary(self) -> str:
        """The protocol's own scores, a table of the classes, the objects and the notes."""
        names = PROTOCOLS[self.protocol].headline
        lines = [
            f"Protocol {self.protocol}: {self.description}.",
            "   ".join(f"{_title(name)} {_shown(getattr(self, name))}" for name in names),
            "",
            *self._table(),
            *(["", *_object_lines(self.objects)] if self.objects else []),
            *([""] if self.notes else []),
            *(f"Note: {note}" for note in self.notes),
        ]
        return "\n".join(lines)

    def _table(self) -> Iterator[str]:
        rows = [["class", *map(_title, _COLUMNS), "true pixels"]]
        for each in self.classes:
            bare = each.name == f"class {each.code}"
            name = str(each.code) if bare else f"{each.code} {each.name}"
            scores = [_shown(getattr(each, column)) for column in _COLUMNS]
            rows.append([name + " *" * (not each.in_mean), *scores, f"{each.true_pixels:,}"])
        means = ["", "", *map(_shown, (self.mean_f1, self.miou, self.oa, self.kappa))]
        rows.append(["mean, overall", *means, f"{self.pixels:,}"])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for name, *cells in rows:
            yield "  ".join(
                [name.ljust(widths[0]), *map(str.rjust, cells, widths[1:], strict=True)]
            )
        if not all(each.in_mean for each in self.classes):
            yield "* not in the means"


def pixel_scores(
    pixels: np.ndarray,
    classes: Sequence[LandClass],
    outside_mean: Collection[int],
    protocol: Protocol,
    *,
    strict: bool,
) -> dict[str, Any]:
    """The fields of an `Evaluation` that follow from `Counts.pixels`.

    With `strict`, a labelled pixel that has no prediction is wrong. Without, it is not scored.
    """
    counts = pixels.copy()
    counts[-1] = 0
    counts[:, -1] *= strict
    confusion = Confusion.of(counts)
    present = confusion.true + confusion.predicted > 0
    listed = [index for index in range(len(classes)) if present[index] or protocol.two_classes]
    averaged = [index for index in listed if classes[index].code not in outside_mean]
    by_class = {name: getattr(confusion, name) for name in _BY_CLASS}
    # A class that was never predicted must not drop out of the mean precision.
    means = {name: mean(_or_zero(scores, present), averaged) for name, scores in by_class.items()}
    own = {name: float(scores[1]) for name, scores in by_class.items()}
    return {
        **(own if protocol.two_classes else means),
        "miou": means["iou"],
        "mean_f1": means["f1"],
        "oa": confusion.accuracy,
        "kappa": confusion.kappa,
        "classes": [_of_class(confusion, i, classes[i], i in averaged) for i in listed],
        "confusion": counts[np.ix_(listed, listed)].tolist(),
        "pixels": confusion.total,
        "unpredicted_pixels": int(pixels[:-1, -1].sum()),
        "unlabelled_pixels": int(pixels[-1, :-1].sum()),
    }


def _or_zero(scores: np.ndarray, present: np.ndarray) -> np.ndarray:
    return np.where(present, np.nan_to_num(scores), np.nan)


def _of_class(confusion: Confusion, index: int, which: LandClass, in_mean: bool) -> ClassScores:
    two = confusion.one_against_rest(index)
    return ClassScores(
        which.code,
        which.name,
        **{name: float(getattr(two, name)[1]) for name in _BY_CLASS},
        oa=two.accuracy,
        kappa=two.kappa,
        true_pixels=int(two.true[1]),
        predicted_pixels=int(two.predicted[1]),
        in_mean=in_mean,
    )


def _object_lines(objects: ObjectScores) -> list[str]:
    names = "f1", "precision", "recall"
    scores = (f"{_title(name)} {_shown(getattr(objects, name))}" for name in names)
    return [
        f"Objects at IoU 0.5:   {'   '.join(scores)}",
        f"  {objects.true:,} true, {objects.predicted:,} predicted, {objects.matched:,} matched; "
        f"{objects.merged:,} true ones merged, {objects.split:,} split",
        f"  matches: mean IoU {_shown(objects.iou)}, mean boundary distance "
        f"{_shown(objects.boundary_distance, '.2f')} {objects.distance_unit}",
        f"  median corners: {_shown(objects.corners, 'g')} predicted, "
        f"{_shown(objects.true_corners, 'g')} true",
    ]


def _title(name: str) -> str:
    return _TITLES.get(name, name)


def _shown(score: float, style: str = ".4f") -> str:
    return "-" if math.isnan(score) else format(score, style)
