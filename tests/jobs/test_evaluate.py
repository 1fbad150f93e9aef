import json

import numpy as np
import pyarrow as pa
import pyproj
import pytest
import rasterio
from sklearn import metrics

import landtrace
from landtrace.cli.results import as_json
from landtrace.errors import InputError
from landtrace.scene.classes import LandClass
from landtrace.scene.crs import parse_crs
from landtrace.scene.features import Features
from landtrace.vector.write import write_features
from tests.models import tiny_model
from tests.rasters import north_up, town, write_raster
from tests.score.maps import box, evaluate, painted, patches, spoiled
from tests.vectors import write_vector

MASK = patches([0, 0, 1])
FOUND = spoiled(MASK, [0, 1])
IOU = metrics.jaccard_score(MASK.ravel(), FOUND.ravel())


def score(folder, predicted, true, ours=(), theirs=(), **options):
    files = (
        write_raster(folder / "p.tif", predicted, **dict(ours)),
        write_raster(folder / "t.tif", true, **dict(theirs)),
    )
    return evaluate(*files, **options)


def tagged(path, **tags):
    with rasterio.open(path, "r+") as file:
        file.update_tags(**tags)
    return path


@pytest.mark.parametrize(
    ("true", "saved"),
    [
        (MASK, {}),
        (MASK * 255, {}),
        (MASK * 255, {"nodata": 0}),
        (MASK, {"nbits": 1}),
        (MASK.astype("float32"), {}),
        (np.dstack([MASK * 255] * 3), {}),
        (MASK * 255, {"crs": None}),
        (MASK * 255, {"compress": "jpeg"}),
        (MASK.repeat(2, 0).repeat(2, 1), {"transform": north_up(0.15)}),
    ],
)
def test_a_mask_scores_alike_however_it_is_saved(tmp_path, true, saved):
    result = score(tmp_path, FOUND, true, theirs=saved)
    assert (result.protocol, result.iou) == ("binary", pytest.approx(IOU))
    assert result.objects.distance_unit == "m"


@pytest.mark.parametrize(("tags", "marked"), [({}, 255), ({"LANDTRACE_TASK": "change"}, 1)])
def test_every_kind_of_change_counts_against_a_mask(tmp_path, tags, marked):
    kinds = write_raster(tmp_path / "p.tif", FOUND * patches([1, 2, 3, 4], 5), nodata=255)
    result = evaluate(tagged(kinds, **tags), write_raster(tmp_path / "t.tif", MASK * marked))
    assert (result.protocol, result.iou) == ("change", pytest.approx(IOU))


def test_land_cover_is_matched_by_code_not_by_rank(tmp_path):
    true = patches([11, 42, 300])
    predicted = spoiled(np.where(true == 11, 42, true), [42, 90])
    result = score(tmp_path, predicted, true)
    true, predicted = true.ravel(), predicted.ravel()
    assert [each.code for each in result.classes] == [11, 42, 90, 300]
    assert result.confusion == metrics.confusion_matrix(true, predicted).tolist()
    means = {"average": "macro", "zero_division": 0}
    expected = metrics.precision_recall_fscore_support(true, predicted, **means)[:3]
    assert (result.precision, result.recall, result.f1) == pytest.approx(expected)
    assert json.loads(as_json(result))["classes"][0]["precision"] is None


def test_two_maps_of_one_other_class_each_are_not_a_perfect_mask(tmp_path):
    with pytest.raises(InputError, match=r"classes 3, and .* has 5: none is in both"):
        score(tmp_path, MASK * 0 + 3, MASK * 0 + 5)


def test_an_ignored_class_is_unlabelled_but_predicting_it_is_still_wrong(tmp_path):
    true = patches([1, 2, 6])
    predicted = spoiled(true, [1, 2, 6])
    result = score(tmp_path, predicted, true, ignore=6)
    kept = true != 6
    expected = metrics.jaccard_score(true[kept], predicted[kept], labels=[1, 2], average="macro")
    assert (result.miou, result.unlabelled_pixels) == (pytest.approx(expected), (~kept).sum())


def test_ground_with_no_prediction_is_reported_with_what_it_would_cost(tmp_path):
    true = patches([1, 2, 3])
    predicted = true[:, :64].copy()
    predicted[:, :32] = 255
    result = score(tmp_path, predicted, true, {"nodata": 255})
    assert (result.oa, result.pixels, result.unpredicted_pixels) == (1, 96 * 32, 96 * 96)
    assert "75.0% of the labelled pixels have no prediction" in result.summary()
    assert "OA would be 0.2500" in result.summary()


@pytest.mark.parametrize("empty", ["a", "c"])
def test_an_empty_geojson_tile_says_nothing_of_the_others_fields(tmp_path, empty):
    roof = np.zeros((10, 40), np.uint8)
    roof[:, :10] = 1
    (tmp_path / "masks").mkdir()
    for stem, mask in ((empty, 0 * roof), ("b", roof)):
        write_raster(tmp_path / f"masks/{stem}.tif", mask, transform=north_up(1))
    fields = {"status": ["unchanged", "demolished"], "kind": ["building", "background"]}
    write_vector(tmp_path / "drawn/b.geojson", [box(0, 0), box(20, 0)], fields)
    (tmp_path / f"drawn/{empty}.geojson").write_text('{"type":"FeatureCollection","features":[]}')
    masks, drawn = tmp_path / "masks", tmp_path / "drawn"

    assert evaluate(drawn, masks).iou == 1
    for sides in ((drawn, masks), (masks, drawn)):
        assert evaluate(*sides, class_field="kind", protocol="buildings").iou == 1
        with pytest.raises(InputError, match="field 'knd'"):
            evaluate(*sides, class_field="knd")


def test_a_tile_of_land_cover_may_hold_no_building(tmp_path):
    for stem, east, classes in (("a", 0, ["building", "water"]), ("b", 100, ["trees", "water"])):
        shapes = [box(east, 0), box(east + 20, 0)]
        write_vector(tmp_path / f"true/{stem}.gpkg", shapes, {"class": classes})
        write_vector(tmp_path / f"found/{stem}.gpkg", shapes[: classes.count("building")])
    assert evaluate(tmp_path / "found", tmp_path / "true", protocol="buildings").iou == 1


def test_names_and_colours_find_their_codes(tmp_path):
    classes = [LandClass(7, "Wiese", "#11cc22"), LandClass(3, "étang", "#2233dd")]
    codes = np.full((10, 20), 7, np.uint8)
    codes[:, 12:] = 3
    colormap = {each.code: tuple(bytes.fromhex(each.color[1:])) for each in classes}
    coded = write_raster(tmp_path / "p.tif", codes, transform=north_up(1), colormap=colormap)
    tagged(coded, CLASS_7="Wiese", CLASS_3="étang")
    drawn = write_vector(
        tmp_path / "t.gpkg", [box(0, 0), box(10, 0, 8)], {"kind": ["wiese", "Étang"]}
    )
    result = evaluate(coded, drawn, class_field="kind")
    assert (result.confusion, result.unlabelled_pixels) == ([[60, 20], [0, 100]], 20)
    assert evaluate(drawn, coded, class_field="kind").confusion == [[60, 0], [20, 100]]

    with pytest.raises(InputError, match=r"no field 'knd'.*kind"):
        evaluate(drawn, drawn, class_field="knd")
    with pytest.raises(InputError, match="leave out --class-field"):
        evaluate(coded, coded, class_field="kind")

    colours = write_raster(tmp_path / "rgb.tif", painted(codes, classes), transform=north_up(1))
    assert evaluate(coded, colours).miou == evaluate(colours, coded).miou == 1
    with pytest.raises(InputError, match="none is in both"):
        evaluate(write_raster(tmp_path / "bare.tif", codes, transform=north_up(1)), colours)


def test_sheets_pair_by_position_and_tiles_by_name(tmp_path):
    for folder in ("sheets", "p", "t"):
        (tmp_path / folder).mkdir()
    for name, left in [("b", 0), ("a", 64)]:
        part = np.s_[:, left : left + 64]
        write_raster(
            tmp_path / f"sheets/{name}.tif", MASK[part], transform=north_up(1, 1000 + left)
        )
        # All at one origin, as some tools save tiles.
        write_raster(tmp_path / f"p/{name}.tif", FOUND[part])
        write_raster(tmp_path / f"t/{name}_mask.tif", MASK[part])
    whole = write_raster(tmp_path / "whole.tif", FOUND, transform=north_up(1, 1000))
    assert evaluate(whole, tmp_path / "sheets").iou == pytest.approx(IOU)
    assert evaluate(tmp_path / "p", tmp_path / "t").iou == pytest.approx(IOU)
    assert evaluate(tmp_path / "p/a.tif", tmp_path / "t").pixels == 96 * 64
    write_raster(tmp_path / "t/c.tif", MASK)
    with pytest.raises(InputError, match=r"no prediction named like .*c\.tif \(1 of 3"):
        evaluate(tmp_path / "p", tmp_path / "t")


def test_folders_of_vector_layers_pair_by_name(tmp_path):
    for name, east in [("a", 0), ("b", 6)]:
        write_vector(tmp_path / f"p/{name}.gpkg", [box(east, 0)])
        write_vector(tmp_path / f"t/{name}.fgb", [box(0, 0)])
    result = evaluate(tmp_path / "p", tmp_path / "t", pixel_size=0.1)
    assert (result.pairs, result.objects.f1) == (2, 0.5)


def test_an_updated_layer_is_scored_as_buildings_or_as_change(tmp_path):
    statuses = ["unchanged", "new", "demolished"]
    updated = write_vector(
        tmp_path / "p.gpkg", [box(20 * n, 0) for n in range(3)], {"status": statuses}
    )
    standing = write_vector(tmp_path / "t.gpkg", [box(0, 0), box(20, 0)])
    changes = write_vector(tmp_path / "c.gpkg", [box(20, 0), box(40, 0)])
    assert evaluate(updated, standing, protocol="buildings", pixel_size=1).objects.f1 == 1
    assert evaluate(updated, changes, protocol="change", pixel_size=1).objects.f1 == 1
    assert evaluate(updated, standing, pixel_size=1).protocol == "buildings"


def test_an_updates_folder_is_scored_by_its_layer(tmp_path):
    image, mask, roofs = town(128)
    true, out = write_vector(tmp_path / "t.gpkg", roofs), tmp_path / "out"
    model = tiny_model(tmp_path / "model")
    landtrace.update(true, write_raster(tmp_path / "i.tif", image), out, model=model, threads=1)
    assert evaluate(out, true, pixel_size=0.3).objects.f1 == 1
    assert evaluate(out, write_raster(tmp_path / "t.tif", mask)).iou == 1


def test_a_jobs_folder_gives_its_raster_for_pixels_and_its_layer_for_objects(tmp_path):
    image, _, roofs = town()
    model, out = tiny_model(tmp_path / "model"), tmp_path / "out"
    landtrace.buildings(write_raster(tmp_path / "i.tif", image), out, model=model, quiet=True)
    true = write_vector(tmp_path / "t.gpkg", roofs)
    result = evaluate(out, true)
    assert result.protocol == "buildings"
    assert result.iou == evaluate(out / "buildings.tif", true).iou > 0.85
    assert (result.objects.f1, result.objects.corners) == (1, 4)


@pytest.mark.parametrize(
    ("predicted", "ours", "message"),
    [
        (FOUND[:50], {"crs": None}, r"128 x 50 pixels, and .* 128 x 96"),
        (FOUND, {"transform": north_up(west=9000)}, "share no ground"),
        (FOUND * 0 + 9, {"nodata": 9}, "no class on any pixel"),
        (FOUND * np.float32(0.7), {}, "holds fractions"),
        (town()[0], {}, "shades of a picture"),
    ],
)
def test_what_cannot_be_scored_is_refused(tmp_path, predicted, ours, message):
    with pytest.raises(InputError, match=message):
        score(tmp_path, predicted, MASK, ours)


def test_real_labels_score_one_against_themselves(shared_data):
    labels = shared_data / "potsdam/val/label"
    assert evaluate(labels, labels, protocol="isprs-full").miou == 1
    footprints = shared_data / "towns/brazil/footprints.geojson"
    objects = evaluate(footprints, footprints).objects
    assert (objects.matched, objects.merged, objects.split) == (520, 0, 0)


def test_a_scheduler_is_not_used_and_not_refused(tmp_path):
    result = score(tmp_path, FOUND, MASK, scheduler="unused")
    assert result.iou == pytest.approx(IOU)
    assert "--scheduler was not used" in result.notes[-1]


@pytest.mark.parametrize("output", ["out", "out.gpkg", "out.shp", "out.parquet"])
def test_what_is_mapped_on_a_plain_picture_can_be_scored(tmp_path, output):
    image, mask, _ = town(128)
    picture = write_raster(tmp_path / "a.tif", image, crs=None)
    model = tiny_model(tmp_path / "model")
    landtrace.buildings(picture, tmp_path / output, model=model, pixel_size=0.3, threads=1)
    truths = [write_raster(tmp_path / "plain.tif", mask * 255, crs=None)]
    truths += [write_raster(tmp_path / "placed.tif", mask)] * (output == "out")
    for truth in truths:
        result = evaluate(tmp_path / output, truth)
        assert result.iou > 0.9
        assert result.objects.f1 == 1


def test_a_split_of_a_data_set_stands_for_its_labels(tmp_path):
    write_raster(tmp_path / "found" / "a.tif", FOUND, crs=None)
    write_raster(tmp_path / "val" / "label" / "a.tif", MASK, crs=None)
    assert evaluate(tmp_path / "found", tmp_path / "val").iou == pytest.approx(IOU)


def test_codes_that_seem_to_differ_get_a_note(tmp_path):
    true = patches([1, 2, 3, 4])
    swapped = np.array([0, 2, 1, 3, 4], np.uint8)[true]
    assert "1 on 2, 2 on 1." in score(tmp_path, swapped, true).notes[-1]
    for poor in (spoiled(true, [1, 2, 3, 4]), patches([1, 2, 3, 4], seed=5, side=2)):
        assert score(tmp_path, poor, true).notes == []


def test_two_layers_say_that_ground_with_no_imagery_counts(tmp_path):
    found = write_vector(tmp_path / "found.gpkg", [box(0, 0)])
    true = write_vector(tmp_path / "true.gpkg", [box(0, 0), box(50, 0)])
    assert "--aoi" in evaluate(found, true).notes[0]
    assert "--aoi" not in str(evaluate(found, true, aoi=box(-5, -5, 30, 30).bounds).notes)


def test_polygons_beside_the_antimeridian_are_all_read(tmp_path):
    x, y = pyproj.Transformer.from_crs(4326, 3460, always_xy=True).transform(180, -16.8)
    place = north_up(0.3, x - 33, y)
    _, mask, polygons = town(256, transform=place)
    raster = write_raster(tmp_path / "a.tif", mask, transform=place, crs=3460)
    roofs = Features(np.array(polygons), pa.table({"id": range(len(polygons))}), parse_crs(3460))
    write_features(tmp_path / "a.geojson", [roofs], crs=parse_crs(4326))
    assert landtrace.evaluate(raster, tmp_path / "a.geojson").iou > 0.99


def test_a_class_255_that_is_never_predicted_still_counts(tmp_path):
    true = patches([0, 127, 255])
    predicted = write_raster(tmp_path / "p.tif", np.where(true == 255, 0, true), nodata=254)
    tagged(predicted, LANDTRACE_TASK="landcover", CLASS_0="a", CLASS_127="b", CLASS_255="c")
    result = evaluate(predicted, write_raster(tmp_path / "t.tif", true))
    assert {each.code: each.recall for each in result.classes} == {0: 1, 127: 1, 255: 0}


@pytest.fixture
def tiles(tmp_path):
    """Vector tiles: one house missed, four found, and none. The IoU is 400 / 600."""
    houses = [box(20 * n, 0) for n in range(4)]
    for stem, found, true in [("a", [box(530, 0)], [box(500, 0)]), ("b", houses, houses)]:
        statuses = {"status": ["new" if stem == "a" else "unchanged"] * len(found)}
        write_vector(tmp_path / f"p/{stem}.gpkg", found, statuses)
        write_vector(tmp_path / f"t/{stem}.gpkg", true + [true[0].centroid] * (stem == "b"))
    for side in "pt":
        (tmp_path / side / "c.geojson").write_text('{"type":"FeatureCollection","features":[]}')
    return tmp_path / "p", tmp_path / "t"


def test_vector_tiles_are_judged_together_and_weigh_by_their_area(tiles):
    result = evaluate(*tiles)
    assert (result.protocol, result.iou) == ("buildings", pytest.approx(4 / 6, abs=0.005))
    assert (result.objects.f1, result.pixel_size_m) == (0.8, 0.0156)
    assert "Truth: 6 features; 1 that are no polygons." in result.notes


@pytest.mark.parametrize("option", ["aoi", "labelled_area"])
def test_an_area_may_miss_some_tiles_but_not_all(tiles, tmp_path, option):
    area = write_vector(tmp_path / "area.gpkg", [box(-5, -5, 40, 20)])
    result = evaluate(*tiles, pixel_size=1, **{option: area})
    assert (result.pairs, result.iou, result.confusion[1]) == (1, 1, [0, 200])
    with pytest.raises(InputError, match=r"far\.gpkg"):
        evaluate(*tiles, **{option: write_vector(tmp_path / "far.gpkg", [box(0, 900)])})


def test_a_benchmark_counts_roofs_under_nodata_as_missed_but_not_the_collar(tmp_path):
    found = np.zeros((20, 40), np.uint8)
    found[:10, :10], found[:, 20:] = 1, 255
    predicted = write_raster(tmp_path / "p.tif", found, transform=north_up(1), nodata=255)
    true = write_vector(tmp_path / "t.gpkg", [box(0, 0), box(25, 0)])
    result = evaluate(predicted, true, protocol="mdnnet")
    assert (result.oa, result.recall, result.objects.recall) == (400 / 500, 0.5, 0.5)
