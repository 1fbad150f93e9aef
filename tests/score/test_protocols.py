"""Each protocol against scikit-learn, on files laid out as its benchmark's are."""

import numpy as np
import pytest
from scipy import ndimage
from sklearn import metrics

from landtrace.errors import InputError
from landtrace.scene.palettes import GID_CLASSES, ISPRS_CLASSES
from landtrace.score.protocols import PROTOCOLS
from tests.rasters import north_up, write_raster
from tests.score.maps import evaluate, painted, patches, spoiled

ISPRS = [1, 2, 3, 4, 5, 6]
TRUE = patches(ISPRS)
PREDICTED = spoiled(TRUE, ISPRS)


def interior(truth):
    """The pixels that ISPRS keeps: no other class lies within a disc of radius 3."""
    cores = [ndimage.distance_transform_edt(truth == code) > 3 for code in np.unique(truth)]
    return np.any(cores, axis=0)


def plain(path, values):
    path.parent.mkdir(exist_ok=True)
    return write_raster(path, values, crs=None)


def assert_like_sklearn(result, truth, predicted, averaged):
    means = {"labels": averaged, "average": "macro"}
    assert result.pixels == len(truth)
    assert result.oa == pytest.approx(metrics.accuracy_score(truth, predicted))
    assert result.kappa == pytest.approx(metrics.cohen_kappa_score(truth, predicted))
    assert result.miou == pytest.approx(metrics.jaccard_score(truth, predicted, **means))
    assert result.mean_f1 == pytest.approx(metrics.f1_score(truth, predicted, **means))
    each = metrics.f1_score(truth, predicted, average=None)
    assert [scores.f1 for scores in result.classes] == pytest.approx(each)
    assert result.summary().startswith(f"Protocol {result.protocol}: ")


@pytest.mark.parametrize(
    ("name", "eroded", "averaged"),
    [
        *((name, True, ISPRS[:5]) for name in ("isprs", "vaihingen", "potsdam", "msfafnet")),
        ("isprs-clutter", True, ISPRS),
        ("isprs-full", False, ISPRS[:5]),
        ("isprs-full-clutter", False, ISPRS),
        (None, False, ISPRS),
    ],
)
def test_isprs(tmp_path, monkeypatch, name, eroded, averaged):
    monkeypatch.setattr("landtrace.score.placing.BLOCK", 47)  # erosion must cross the blocks
    colours = painted(TRUE, ISPRS_CLASSES)
    colours[:8, :8] = np.abs(colours[:8, :8].astype(int) - 3)  # as in Potsdam's 4_12
    files = plain(tmp_path / "p.tif", PREDICTED), plain(tmp_path / "t.tif", colours)
    result = evaluate(*files, protocol=name)
    kept = interior(TRUE) if eroded else np.ones_like(TRUE, bool)
    assert result.protocol == (name or "landcover")
    assert result.classes[1].name == "building"
    assert_like_sklearn(result, TRUE[kept], PREDICTED[kept], averaged)


def test_labels_that_are_eroded_already_are_not_eroded_again(tmp_path):
    predicted = plain(tmp_path / "p.tif", PREDICTED)
    full = evaluate(predicted, plain(tmp_path / "t.tif", TRUE), protocol="isprs")
    for name, values in [
        ("rgb", painted(TRUE * interior(TRUE), ISPRS_CLASSES)),
        ("codes", TRUE * interior(TRUE)),
    ]:
        eroded = plain(tmp_path / f"{name}_noBoundary.tif", values)
        assert evaluate(predicted, eroded, protocol="isprs").confusion == full.confusion
    with pytest.raises(InputError, match="has eroded borders"):
        evaluate(predicted, eroded, protocol="isprs-full")


def test_only_vaihingens_test_tiles_are_scored(tmp_path):
    for area, predicted in [(1, TRUE), (2, PREDICTED), (4, PREDICTED)]:
        plain(tmp_path / f"p/top_mosaic_09cm_area{area}.tif", predicted)
    for area in (1, 2, 4, 9):
        colours = painted(TRUE * interior(TRUE), ISPRS_CLASSES)
        plain(tmp_path / f"t/top_mosaic_09cm_area{area}_noBoundary.tif", colours)
    result = evaluate(tmp_path / "p", tmp_path / "t", protocol="vaihingen")
    kept = interior(TRUE)
    assert_like_sklearn(result, np.tile(TRUE[kept], 2), np.tile(PREDICTED[kept], 2), ISPRS[:5])
    assert "2 of the 17 test tiles" in result.notes[0]
    (tmp_path / "p/top_mosaic_09cm_area4.tif").unlink()
    with pytest.raises(InputError, match=r"no prediction named like .*area4"):
        evaluate(tmp_path / "p", tmp_path / "t", protocol="vaihingen")


def test_one_mosaic_is_scored_on_potsdams_test_sheets(tmp_path):
    (tmp_path / "t").mkdir()
    for column, west in [(12, 1000), (13, 1128)]:
        sheet = tmp_path / f"t/top_potsdam_2_{column}_label.tif"
        write_raster(sheet, painted(TRUE, ISPRS_CLASSES), transform=north_up(1, west))
    mosaic = write_raster(tmp_path / "p.tif", np.c_[TRUE, PREDICTED], transform=north_up(1, 1000))
    result = evaluate(mosaic, tmp_path / "t", protocol="isprs-full")
    assert_like_sklearn(result, TRUE.ravel(), PREDICTED.ravel(), ISPRS[:5])


def test_isprs_classes_numbered_otherwise_are_refused(tmp_path):
    for shift in (-1, 10):
        files = [
            plain(tmp_path / f"{n}{shift}.tif", (TRUE.astype(int) + shift).astype("u1"))
            for n in "pt"
        ]
        with pytest.raises(InputError, match=r"1 impervious.*--protocol landcover"):
            evaluate(*files, protocol="isprs")


@pytest.mark.parametrize(("name", "background_counts"), [("gid", False), ("eusa", True)])
@pytest.mark.parametrize("as_colours", [False, True])
def test_gid(tmp_path, name, background_counts, as_colours):
    true, predicted = TRUE - 1, PREDICTED - 1
    plain(tmp_path / "p/GF2.tif", predicted)
    plain(tmp_path / "t/GF2_label.tif", painted(true, GID_CLASSES) if as_colours else true)
    result = evaluate(tmp_path / "p", tmp_path / "t", protocol=name)
    kept = (true != 5) | background_counts
    assert_like_sklearn(result, true[kept], predicted[kept], [0, 1, 2, 3, 4])


@pytest.mark.parametrize("name", [name for name, each in PROTOCOLS.items() if each.two_classes])
def test_masks_are_pooled_over_tiles_not_averaged(tmp_path, name):
    true = np.array([patches([0, 0, 1], 0), patches([0] * 20 + [1], 1), patches([0], 2)])
    predicted = np.array([spoiled(each, [0, 1]) for each in true])
    for number in range(3):
        plain(tmp_path / f"p/{number}.tif", predicted[number])
        plain(tmp_path / f"t/{number}.png", true[number] * 255)
    result = evaluate(tmp_path / "p", tmp_path / "t", protocol=name.upper())
    true, predicted = true.ravel(), predicted.ravel()
    assert_like_sklearn(result, true, predicted, [0, 1])
    expected = metrics.precision_recall_fscore_support(true, predicted, average="binary")[:3]
    assert (result.precision, result.recall, result.f1) == pytest.approx(expected)
    assert result.iou == pytest.approx(metrics.jaccard_score(true, predicted))


def test_a_benchmark_counts_a_pixel_with_no_prediction_as_wrong(tmp_path):
    true = patches([0, 1])
    holed = np.where(np.arange(128) < 32, 255, true).astype("u1")
    files = (
        write_raster(tmp_path / "p.tif", holed, nodata=255),
        write_raster(tmp_path / "t.tif", true),
    )
    result = evaluate(*files, protocol="whu")
    assert result.oa == 0.75
    assert result.recall == pytest.approx(true[:, 32:].sum() / true.sum())


def test_an_unknown_protocol_is_refused_before_any_file_is_read():
    with pytest.raises(InputError, match=r"no protocol 'coco'.*levir-cd"):
        evaluate("absent.tif", "absent.tif", protocol="coco")
