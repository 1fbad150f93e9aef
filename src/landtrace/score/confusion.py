"""The confusion matrix, and every pixel score that follows from it."""

from collections.abc import Iterable

import numpy as np


class Confusion:
    """Pixel counts by true class (rows) and predicted class (columns).

    Scores per class are arrays in class order. A score is NaN where it is undefined: the IoU of a
    class that neither side has, the precision of one that was never predicted.
    """

    def __init__(self, classes: int) -> None:
        self.counts = np.zeros((classes, classes), np.int64)

    @classmethod
    def of(cls, counts: np.ndarray) -> Confusion:
        """The matrix with these counts."""
        confusion = cls(len(counts))
        confusion.counts += counts
        return confusion

    def add(self, truth: np.ndarray, predicted: np.ndarray) -> None:
        """Count two arrays of class indices. A truth past the last class, like 255, is skipped."""
        classes = len(self.counts)
        scored = truth < classes
        truth, predicted = truth[scored], predicted[scored]
        if predicted.size and predicted.max() >= classes:
            raise ValueError(f"Class {predicted.max()} was predicted, but there are {classes}.")
        pairs = truth.astype(np.intp) * classes + predicted
        self.counts += np.bincount(pairs, minlength=classes**2).reshape(classes, classes)

    @property
    def total(self) -> int:
        """The number of pixels counted."""
        return int(self.counts.sum())

    @property
    def true(self) -> np.ndarray:
        """Each class's pixels in the truth."""
        return self.counts.sum(axis=1)

    @property
    def predicted(self) -> np.ndarray:
        """Each class's pixels in the prediction."""
        return self.counts.sum(axis=0)

    @property
    def hits(self) -> np.ndarray:
        """Each class's pixels on both sides."""
        return self.counts.diagonal()

    @property
    def precision(self) -> np.ndarray:
        """The share of each class's predicted pixels that are right."""
        return _ratio(self.hits, self.predicted)

    @property
    def recall(self) -> np.ndarray:
        """The share of each class's true pixels that were found."""
        return _ratio(self.hits, self.true)

    @property
    def f1(self) -> np.ndarray:
        """The harmonic mean of precision and recall; 0 for a class that only one side has."""
        return _ratio(2 * self.hits, self.true + self.predicted)

    @property
    def iou(self) -> np.ndarray:
        """Each class's intersection over union."""
        return _ratio(self.hits, self.true + self.predicted - self.hits)

    @property
    def accuracy(self) -> float:
        """Overall accuracy (OA): the share of all pixels that are right."""
        return float(_ratio(self.hits.sum(), self.total))

    @property
    def kappa(self) -> float:
        """Cohen's kappa: the accuracy gained over chance, as a share of what could be gained."""
        # Shares, not counts: a country's pixel count squared overflows 64 bits.
        chance = _ratio(self.true, self.total) @ _ratio(self.predicted, self.total)
        return float(_ratio(self.accuracy - chance, 1 - chance))

    def one_against_rest(self, index: int) -> Confusion:
        """The two-class matrix of all other classes (0) and this one (1)."""
        sides = np.eye(2, dtype=np.int64)[(np.arange(len(self.counts)) == index).astype(int)]
        return Confusion.of(sides.T @ self.counts @ sides)


def mean(scores: np.ndarray, classes: Iterable[int] | None = None) -> float:
    """The mean of per-class scores, over `classes` or all, skipping those that are undefined."""
    chosen = scores if classes is None else scores[list(classes)]
    return float(_ratio(np.nansum(chosen), np.isfinite(chosen).sum()))


def _ratio(part: np.ndarray | float, whole: np.ndarray | float) -> np.ndarray:
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.where(whole, np.true_divide(part, whole), np.nan)
