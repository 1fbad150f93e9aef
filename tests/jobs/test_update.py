import datetime

import numpy as np
import pyarrow as pa
import pytest
import rasterio
import shapely
from rasterio.crs import CRS
from shapely.affinity import translate

import landtrace
from landtrace.errors import InputError
from landtrace.scene.features import Features, read_features
from landtrace.vector.write import write_features
from tests import rasters
from tests.models import tiny_model
from tests.rasters import write_raster
from tests.suburbs import VEILS, inside, outline, picture, plots, veiled
from tests.vectors import write_vector

SIZE = 480
UTM = CRS.from_string(rasters.CRS)
ROOFS = plots(SIZE)
BUILT, RAZED = ROOFS[7], ROOFS[15]
MAPPED = [roof for roof in ROOFS if roof != BUILT]
STANDING = [roof for roof in ROOFS if roof != RAZED]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("model"))


@pytest.fixture
def run(tmp_path, model):
    def update(old, roofs=STANDING, output="out.gpkg", fields=None, crs=UTM, name="old.gpkg", **kw):
        shapes = np.array([outline(g) if isinstance(g, tuple) else g for g in old], object)
        table = pa.table({"id": np.arange(len(old)) + 1} if fields is None else fields)
        write_features(tmp_path / name, [Features(shapes, table, UTM)], crs=crs)
        image = roofs if isinstance(roofs, np.ndarray) else picture(SIZE, roofs)
        image = write_raster(tmp_path / "image.tif", image)
        return landtrace.update(tmp_path / name, image, tmp_path / output, model=model, **kw)

    return update


def rows(result):
    layer = read_features(result.vector)
    return [
        row | {"shape": g} for row, g in zip(layer.table.to_pylist(), layer.geometries, strict=True)
    ]


@pytest.mark.parametrize("suffix", [".gpkg", ".parquet", ".fgb", ".geojson"])
def test_every_row_comes_back_as_it_was(run, tmp_path, suffix):
    old = [*MAPPED, None, (5000, 0, 5030, 30)]
    count = len(old)
    fields = {
        "ref": [f"way/{number}" for number in range(count - 1)] + ["new-1"],
        "Status": ["listed", None, "=1+1"] + ["é"] * (count - 3),
        "confidence": pa.array([None, *range(count - 1)], pa.int32()),
        "surveyed": [datetime.date(2020, 1, 2)] * count,
    }
    options = {"fields": fields, "crs": CRS.from_epsg(4326), "name": f"old{suffix}"}

    result = run(old, output=f"out{suffix}", id_field="ref", **options)

    before, after = read_features(tmp_path / f"old{suffix}"), read_features(result.vector)
    order = [after.table["ref"].to_pylist().index(ref) for ref in before.table["ref"].to_pylist()]
    kept = after.take(np.array(order))
    assert after.crs == before.crs
    assert shapely.to_wkb(kept.geometries).tolist() == shapely.to_wkb(before.geometries).tolist()
    theirs = kept.table.select(["ref", "old_status", "confidence", "surveyed"])
    assert theirs.rename_columns(list(fields)).equals(before.table)
    status = {row["ref"]: row["status"] for row in rows(result) if row["status"] != "unchanged"}
    assert status == {
        f"way/{MAPPED.index(RAZED)}": "demolished",
        f"way/{count - 2}": "not_seen",
        "new-1": "not_seen",
        "new-2": "new",
    }
    assert "'Status' is named 'old_status'" in result.notes[0]


def test_an_offset_layer_has_not_changed(run):
    result = run([translate(outline(roof), 5, -4) for roof in MAPPED])

    assert result.counts == {
        "unchanged": 34,
        "new": 1,
        "demolished": 1,
        "altered": 0,
        "not_seen": 0,
    }
    assert (result.offset.east_m, result.offset.north_m) == pytest.approx((5, -4), abs=0.4)
    assert rows(result)[-1]["id"] == 36
    assert shapely.hausdorff_distance(rows(result)[-1]["shape"], outline(BUILT)) < 1


def test_one_roof_over_several_parts_is_unchanged_and_names_them(run):
    left, top, right, bottom = ROOFS[0]
    parts = [(left, top, left + 12, bottom), (left + 12, top, right, bottom)]

    found = rows(run([*parts, *ROOFS[1:]], ROOFS))

    assert {row["status"] for row in found} == {"unchanged"}
    assert [(row["relation"], row["partners"]) for row in found[:3]] == [
        ("merge", "2"),
        ("merge", "1"),
        (None, None),
    ]


def test_a_split_and_an_infill_name_their_partners(run):
    hall, halves = (20, 20, 120, 60), [(20, 20, 62, 60), (78, 20, 120, 60)]
    houses, row = [(20, 100, 50, 140), (90, 100, 120, 140)], (20, 100, 120, 140)

    found = rows(run([hall, *houses, *ROOFS[12:]], [*halves, row, *ROOFS[12:]]))

    told = {r["id"]: (r["status"], r["relation"], r["partners"]) for r in found if r["relation"]}
    assert told == {
        1: ("altered", "split", "28,29"),
        2: ("unchanged", "merge", "3,30"),
        3: ("unchanged", "merge", "2,30"),
        28: ("new", "split", "1"),
        29: ("new", "split", "1"),
        30: ("new", "merge", "2,3"),
    }


@pytest.mark.parametrize("grown", [True, False])
def test_an_altered_building_keeps_its_id_and_gets_its_outline(run, grown):
    small, large = (20, 20, 60, 60), (20, 20, 100, 60)
    was, now = (small, large) if grown else (large, small)

    found = rows(run([was, *ROOFS[12:]], [now, *ROOFS[12:]]))

    assert [row["status"] for row in found] == ["altered"] + ["unchanged"] * 24
    assert shapely.hausdorff_distance(found[0]["shape"], outline(now)) < 1


def test_what_is_hidden_or_cut_off_is_never_demolished(run, tmp_path):
    image = picture(SIZE, STANDING)
    inside(image, ROOFS[0], -8)[:] = 255
    under_trees = np.zeros((SIZE, SIZE), np.float32)
    inside(under_trees, RAZED, -4)[:] = 9
    ndsm = write_raster(tmp_path / "ndsm.tif", under_trees)

    found = rows(run([*ROOFS, (460, 150, 490, 166)], image, ndsm=ndsm))

    assert [row["id"] for row in found if row["status"] != "unchanged"] == [1, 16, 37]
    assert {row["status"] for row in found} == {"unchanged", "not_seen"}
    assert found[15]["height_m"] == pytest.approx(9)


def test_a_folder_has_the_raster_and_the_report_too(run):
    solid = [shapely.force_3d(shapely.MultiPolygon([outline(roof)]), 7) for roof in MAPPED]

    result = run(solid, output="out", fields={"name": ["<b>"] * len(MAPPED)})

    with rasterio.open(result.raster) as raster:
        codes = raster.read(1)
    for roof, code in ((BUILT, 2), (RAZED, 3), (ROOFS[0], 0)):
        assert (inside(codes, roof) == code).all()
    layer = read_features(result.vector, keep_fid=True)
    assert layer.table[result.id_field].to_pylist() == list(range(1, 37))
    assert {(g.geom_type, g.has_z) for g in layer.geometries} == {("MultiPolygon", True)}
    assert "demolished" in result.report.read_text()


def test_small_cells_and_threads_give_the_same_rows(run, monkeypatch):
    whole = rows(run(MAPPED, threads=1))
    monkeypatch.setattr("landtrace.compare.shelf.Shelf.CELL", 64)
    monkeypatch.setattr("landtrace.scene.features.BATCH_SIZE", 7)

    cut = rows(run(MAPPED, output="cut.gpkg", threads=2))

    assert [(r["id"], r["status"], r["shape"]) for r in cut] == [
        (r["id"], r["status"], r["shape"]) for r in whole
    ]


def test_a_layer_drawn_in_qgis_on_a_plain_picture_has_negative_rows(tmp_path, model):
    image = write_raster(tmp_path / "plain.tif", picture(SIZE, STANDING), crs=None)
    drawn = [shapely.box(left, -bottom, right, -top) for left, top, right, bottom in MAPPED]
    old = write_vector(tmp_path / "old.gpkg", drawn, crs=None)
    area = write_vector(tmp_path / "aoi.gpkg", [shapely.box(0, -400, SIZE, 0)], crs=None)
    options = {"model": model, "pixel_size": 0.3}

    result = landtrace.update(old, image, tmp_path / "out", aoi=area, **options)

    *kept, new = rows(result)
    assert [row["shape"] for row in kept] == drawn
    assert (result.counts["demolished"], result.counts["not_seen"]) == (1, 6)
    assert new["shape"].bounds == pytest.approx(
        np.array(BUILT)[[0, 3, 2, 1]] * [1, -1, 1, -1], abs=2
    )
    with rasterio.open(result.raster) as raster:
        assert (inside(raster.read(1), RAZED) == 3).all()
    roofs = landtrace.buildings(image, tmp_path / "roofs.tif", **options)
    assert landtrace.evaluate(roofs.raster, old).iou > 0.85


def test_empty_geojson_which_names_no_fields_takes_the_id_field(run):
    found = rows(run([], name="old.geojson", id_field="ref"))
    assert [row["ref"] for row in found] == list(range(1, len(STANDING) + 1))


def test_an_empty_layer_gets_every_building(run):
    assert [row["id"] for row in rows(run([], ROOFS[:3]))] == [1, 2, 3]


@pytest.mark.parametrize(
    ("old", "options", "cause"),
    [
        (ROOFS[:3], {"fields": {"id": [4, 5, 4]}}, "'id' has a duplicate, 4"),
        (ROOFS[:3], {"fields": {"id": ["a", " ", "c"]}}, "missing a value in row 2"),
        (ROOFS[:3], {"fields": {"id": [1, 2, None]}}, "missing a value in row 3"),
        (ROOFS[:3], {"id_field": "ref"}, "no field 'ref'.*: id"),
        ([(9000, 0, 9030, 30)], {}, "do not overlap"),
        ([outline(BUILT).centroid], {}, "no polygons"),
        (ROOFS[:3], {"output": "old.gpkg", "overwrite": True}, "is an input"),
    ],
)
def test_bad_layers_are_refused(run, tmp_path, old, options, cause):
    with pytest.raises(InputError, match=cause):
        run(old, **options)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["image.tif", "old.gpkg"]


def test_a_roof_added_to_a_terrace_is_a_new_building_and_no_extension(run):
    terrace = [(20, 20, 60, 60), (20, 60, 60, 100)]

    found = rows(run([*terrace, *ROOFS[12:]], [(20, 20, 100, 56), (20, 64, 60, 100), *ROOFS[12:]]))

    assert [row["status"] for row in found] == ["unchanged"] * 26 + ["new"]
    assert (found[-1]["relation"], found[-1]["partners"]) == ("merge", "1")


def test_a_doubtful_yard_between_mapped_roofs_is_not_new(run):
    mapped = [(20, 20, 60, 60), (80, 20, 120, 60), *ROOFS[12:]]
    image = picture(SIZE, mapped)
    image[20:60, 60:80] = 127, 80, 80  # which the model gives 0.67

    assert [row["status"] for row in rows(run(mapped, image))] == ["unchanged"] * 26


def test_a_roof_that_is_half_seen_keeps_its_outline(run):
    image = picture(SIZE, [(20, 20, 60, 60), *ROOFS[12:]])
    image[20:60, 60:100] = 111, 80, 80  # which the model gives 0.3

    found = rows(run([(20, 20, 100, 60), *ROOFS[12:]], image))

    assert [row["status"] for row in found] == ["unchanged"] * 25


@pytest.mark.parametrize(("name", "step"), [("id", 3), ("fid", 3), ("fid", 1)])
def test_updating_again_keeps_the_ids_and_adds_no_row_numbers(tmp_path, model, name, step):
    ids = [1 + step * row for row in range(len(MAPPED))]
    layer = write_vector(tmp_path / "0.gpkg", [*map(outline, MAPPED)], {name: ids})
    image = write_raster(tmp_path / "image.tif", picture(SIZE, STANDING))
    for year in (1, 2):
        result = landtrace.update(layer, image, tmp_path / f"{year}.gpkg", model=model)
        layer = result.vector
    table = read_features(layer).table
    assert result.id_field == name
    assert table[name].to_pylist() == [*ids, ids[-1] + 1]
    assert [each for each in table.column_names if each.startswith(("id", "fid"))] == [name]


def test_a_fid_that_is_no_row_number_is_kept_beside_the_id(tmp_path, model):
    fields = {"fid": [4, 9], "id": ["a", "b"]}
    layer = write_vector(tmp_path / "old.gpkg", [*map(outline, MAPPED[:2])], fields)
    image = write_raster(tmp_path / "image.tif", picture(SIZE, MAPPED[:2]))
    result = landtrace.update(layer, image, tmp_path / "out.gpkg", model=model)
    assert read_features(result.vector).table["fid"].to_pylist() == [4, 9]


def test_arguments_in_the_wrong_order_are_named(tmp_path):
    with pytest.raises(InputError, match="footprints first"):
        landtrace.update("ortho.tif", "cadastre.gpkg", tmp_path / "out.gpkg")


@pytest.mark.parametrize("veil", VEILS)
def test_a_footprint_under_cloud_or_a_fill_is_not_seen(run, veil):
    found = rows(run(STANDING, veiled(picture(SIZE, STANDING), STANDING[21], -22, *veil)))
    changed = {row["id"]: row["status"] for row in found if row["status"] != "unchanged"}
    assert changed == {22: "not_seen"}


def test_a_roof_that_is_half_under_cloud_has_not_shrunk(run):
    image = veiled(picture(SIZE, [(100, 100, 200, 160)]), (150, 60, 260, 200), 0, 205, 1)
    assert [row["status"] for row in rows(run([(100, 100, 200, 160)], image))] == ["unchanged"]


def test_a_smooth_slab_in_a_roof_s_place_is_no_cloud(run):
    image = veiled(picture(SIZE, STANDING), STANDING[21], 0, 215, 1)
    assert rows(run(STANDING, image))[21]["status"] == "demolished"


@pytest.mark.parametrize("grown", [True, False])
def test_an_altered_house_keeps_its_garage(run, grown):
    small, large, garage = (20, 20, 60, 60), (20, 20, 110, 60), (20, 100, 36, 116)
    was, now = (small, large) if grown else (large, small)

    row = rows(run([outline(was) | outline(garage), *ROOFS[12:]], [now, garage, *ROOFS[12:]]))[0]

    assert row["status"] == "altered"
    assert shapely.hausdorff_distance(row["shape"], outline(now) | outline(garage)) < 1


def test_pale_ground_that_is_smooth_everywhere_is_no_cloud(run):
    image = picture(SIZE, STANDING)
    ground = image[..., 1] > image[..., 0]
    image[ground] = image[ground] // 10 + 200
    assert rows(run(MAPPED, image))[MAPPED.index(RAZED)]["status"] == "demolished"
