import numpy as np
import pytest
from sklearn import metrics

from landtrace.score.confusion import Confusion, mean


@pytest.mark.parametrize("seed", range(5))
def test_every_score_is_scikit_learns(seed):
    random = np.random.default_rng(seed)
    classes = int(random.integers(2, 40))
    truth = random.integers(0, classes, 4000, np.uint8)
    predicted = np.where(random.random(4000) < 0.6, truth, random.permutation(truth))
    confusion = Confusion(classes)
    confusion.add(truth[:1000].reshape(20, 50), predicted[:1000].reshape(20, 50))
    confusion.add(np.r_[truth[1000:], 255], np.r_[predicted[1000:], 0])

    assert (confusion.counts == metrics.confusion_matrix(truth, predicted)).all()
    ours = confusion.precision, confusion.recall, confusion.f1, confusion.true
    np.testing.assert_allclose(ours, metrics.precision_recall_fscore_support(truth, predicted))
    np.testing.assert_allclose(confusion.iou, metrics.jaccard_score(truth, predicted, average=None))
    assert confusion.accuracy == pytest.approx(metrics.accuracy_score(truth, predicted))
    assert confusion.kappa == pytest.approx(metrics.cohen_kappa_score(truth, predicted))
    alone = metrics.cohen_kappa_score(truth == 1, predicted == 1)
    assert confusion.one_against_rest(1).kappa == pytest.approx(alone)


def test_what_is_undefined_is_nan_and_stays_out_of_means():
    confusion = Confusion.of(np.array([[3, 0, 0], [1, 0, 0], [0, 0, 0]]))
    np.testing.assert_equal(confusion.iou, [0.75, 0, np.nan])
    np.testing.assert_equal(confusion.precision, [0.75, np.nan, np.nan])
    assert mean(confusion.iou) == 0.375
    assert np.isnan([mean(confusion.iou, [2]), Confusion(2).accuracy, Confusion(2).kappa]).all()


def test_a_countrys_pixels_do_not_overflow():
    counts = np.array([[90, 5], [2, 30]])
    assert Confusion.of(counts * 10**11).kappa == pytest.approx(Confusion.of(counts).kappa)


def test_a_prediction_past_the_last_class_is_not_counted_as_another():
    with pytest.raises(ValueError, match="Class 2"):
        Confusion(2).add(np.array([0]), np.array([2]))
