import json

import cv2
import numpy as np
import pytest
import rasterio
import rasterio.warp
import shapely
from affine import Affine

import landtrace
from landtrace.cli.results import as_json
from landtrace.compare import dates
from landtrace.errors import InputError
from landtrace.model.folder import open_model
from landtrace.scene.features import read_features
from tests.models import tiny_model
from tests.rasters import CRS, NORTH, TRANSFORM, WEST, north_up, write_raster
from tests.suburbs import VEILS, inside, outline, picture, plots, veiled

SIZE = 480
ROOFS = plots(SIZE)
BUILT, RAZED, KEPT = ROOFS[7], ROOFS[15], ROOFS[21]
WING = (ROOFS[9][2], ROOFS[9][1], ROOFS[9][2] + 24, ROOFS[9][3])
BEFORE = picture(SIZE, [roof for roof in ROOFS if roof != BUILT])
AFTER = picture(SIZE, [roof for roof in [*ROOFS, WING] if roof != RAZED])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("model"))


@pytest.fixture
def run(tmp_path, model):
    def change(before=BEFORE, after=AFTER, output="out.tif", **options):
        paths = [
            write_raster(tmp_path / name, each) if isinstance(each, np.ndarray) else each
            for name, each in (("before.tif", before), ("after.tif", after))
        ]
        return landtrace.change(*paths, tmp_path / output, **{"model": model} | options)

    return change


def codes(path):
    with rasterio.open(path) as raster:
        return raster.read(1)


def assert_the_three_changes(found):
    rest = found.copy()
    for roof, code in ((BUILT, 2), (RAZED, 3), (WING, 4)):
        assert (inside(found, roof) == code).all()
        inside(rest, roof, -3)[:] = 0
    assert set(np.unique(rest)) <= {0, 255}


def test_a_folder_holds_new_demolished_and_altered_buildings(run):
    result = run(output="out")

    assert_the_three_changes(codes(result.raster))
    layer = read_features(result.vector)
    found = dict(zip(layer.table["status"].to_pylist(), layer.geometries, strict=True))
    for status, roof in (("new", BUILT), ("demolished", RAZED), ("altered", WING)):
        assert shapely.hausdorff_distance(found[status], outline(roof)) < 1
    assert result.counts == {"changed": 0, "new": 1, "demolished": 1, "altered": 1}
    assert result.areas_m2["new"] == pytest.approx(outline(BUILT).area, rel=0.05)
    assert json.loads(as_json(result))["shift"]["largest_m"] < 0.2
    assert "demolished" in result.report.read_text()


def test_the_shift_is_removed_and_reported(run, tmp_path):
    before = write_raster(tmp_path / "b.tif", BEFORE, transform=north_up(0.3, WEST + 6, NORTH - 3))

    result = run(before)

    assert (result.shift.east_m, result.shift.north_m) == pytest.approx((6, -3), abs=0.15)
    assert_the_three_changes(codes(result.raster))


def test_any_grid_gives_the_later_grid_and_ground_seen_once_is_nodata(run, tmp_path):
    part = BEFORE[:, :400].transpose(2, 0, 1)
    source = {"src_transform": TRANSFORM, "src_crs": CRS, "dst_crs": "EPSG:4326"}
    warped, transform = rasterio.warp.reproject(
        part, dst_resolution=2e-6, dst_nodata=0, resampling=1, **source
    )
    options = {"transform": transform, "crs": "EPSG:4326", "nodata": 0}

    result = run(write_raster(tmp_path / "b.tif", warped.transpose(1, 2, 0), **options))

    with rasterio.open(result.raster) as raster:
        assert (raster.transform, raster.crs, raster.nodata) == (TRANSFORM, CRS, 255)
    found = codes(result.raster)
    assert (found[:, 402:] == 255).all()
    assert (found[2:-2, 2:398] != 255).all()
    assert_the_three_changes(found)


def test_a_roof_that_the_model_misses_once_has_not_changed(run):
    gray = np.repeat(AFTER.mean(axis=2, keepdims=True), 3, axis=2).astype(np.uint8)
    assert not codes(run(gray).raster).any()


@pytest.mark.parametrize("veil", VEILS)
def test_cloud_or_a_fill_neither_demolishes_nor_builds(run, veil):
    hidden = veiled(AFTER, KEPT, -22, *veil)
    assert not codes(run(AFTER, hidden).raster).any()
    assert not codes(run(hidden, AFTER, "back.tif").raster).any()


def test_a_roof_that_is_half_under_cloud_has_not_shrunk(run):
    hall = picture(SIZE, [*ROOFS[18:], (100, 100, 200, 160)])
    assert not codes(run(hall, veiled(hall, (150, 60, 260, 200), 0, 205, 1)).raster).any()


def test_an_added_storey_is_altered_with_its_metres(run, tmp_path):
    earlier = np.tile(np.linspace(200, 215, SIZE, dtype=np.float32), (SIZE, 1))
    for roof in ROOFS:
        inside(earlier, roof, 0)[:] += 5
    later = earlier + 1.7
    inside(later, KEPT, 0)[:] += 3
    later[72:88, 100:300] += 4  # A hedge that grew.
    dsms = {
        "dsm_before": write_raster(tmp_path / "d0.tif", earlier),
        "dsm_after": write_raster(tmp_path / "d1.tif", later[::2, ::2], transform=north_up(0.6)),
    }
    same = picture(SIZE, ROOFS)

    result = run(same, same, "out.gpkg", **dsms)

    layer = read_features(result.vector)
    assert layer.table["status"].to_pylist() == ["altered"]
    assert layer.table["height_change_m"][0].as_py() == pytest.approx(3, abs=0.1)
    assert shapely.hausdorff_distance(layer.geometries[0], outline(KEPT)) < 1
    assert result.height_bias_m == pytest.approx(1.7, abs=0.05)


def gabled(roofs=ROOFS):
    """A DSM of steep roofs on a hillside."""
    metres = np.tile(np.linspace(200, 215, SIZE, dtype=np.float32), (SIZE, 1))
    for roof in roofs:
        across = np.arange(roof[2] - roof[0])
        inside(metres, roof, 0)[:] += 5 + 0.3 * np.minimum(across, across[::-1])
    return metres


def coarse(metres, factor):
    """The means of squares of pixels, and their transform."""
    means = cv2.resize(metres, (SIZE // factor,) * 2, interpolation=cv2.INTER_AREA)
    return means, north_up(0.3 * factor)


@pytest.fixture
def surveyed(run, tmp_path):
    """Runs on two DSMs, each given as its values and their transform."""

    def change(*dsms, images=(AFTER, AFTER)):
        earlier, later = (
            write_raster(tmp_path / f"d{date}.tif", metres, transform=transform)
            for date, (metres, transform) in enumerate(dsms)
        )
        return run(*images, dsm_before=earlier, dsm_after=later)

    return change


def assert_only_the_storey(surveyed, earlier, transform=TRANSFORM):
    later = gabled()
    inside(later, KEPT, 0)[:] += 3
    result = surveyed((earlier, transform), (later, TRANSFORM))
    found = codes(result.raster)
    assert (inside(found, KEPT, 5) == 4).all()
    inside(found, KEPT, -6)[:] = 0
    assert not found.any()
    return result


def test_surfaces_that_lie_apart_are_laid_on_each_other(surveyed):
    result = assert_only_the_storey(surveyed, gabled(), TRANSFORM @ Affine.translation(10, -4))
    assert "was moved" in result.notes[0]


@pytest.mark.parametrize("fill", [0, 1e-45])
def test_a_warped_collar_alters_no_roof(surveyed, fill):
    earlier, transform = coarse(gabled(), 6)
    earlier[:, 62:] = fill
    earlier[:, 59:62] *= np.float32([0.8, 0.5, 0.2])
    assert_only_the_storey(surveyed, earlier, transform)


def test_crowns_that_reach_over_roofs_alter_none(surveyed):
    earlier = gabled()
    for left, top, _, _ in ROOFS[::3]:
        if (left, top) != KEPT[:2]:
            earlier[max(top - 18, 0) : top + 18, max(left - 18, 0) : left + 18] += 6
    assert_only_the_storey(surveyed, earlier)


def test_a_coarse_surface_against_a_fine_one_alters_no_roof(surveyed):
    result = surveyed(coarse(gabled(), 32), (gabled(), TRANSFORM))
    assert not codes(result.raster).any()
    assert "has pixels of 9.6 m" in result.notes[0]


def test_surfaces_too_coarse_for_a_house_do_not_deny_it(surveyed):
    dsms = (coarse(gabled(set(ROOFS) - {lacking}), 160) for lacking in (BUILT, RAZED))
    assert_the_three_changes(codes(surveyed(*dsms, images=(BEFORE, AFTER)).raster))


@pytest.mark.parametrize("blend", [False, True])
def test_a_trained_model_marks_ground_which_is_typed_where_it_can_be(
    run, tmp_path, model, monkeypatch, blend
):
    monkeypatch.setattr("landtrace.jobs.change._bundled", lambda: open_model(model))
    after, pond = AFTER.copy(), (300, 380, 330, 400)
    inside(after, pond, 0)[:] = (20, 40, 250)

    found = codes(run(after=after, model=tiny_model(tmp_path / "m", "change", blend=blend)).raster)

    for roof, code in ((BUILT, 2), (RAZED, 3), (pond, 1), (KEPT, 0)):
        assert (inside(found, roof) == code).all()


def test_a_trained_model_finds_no_change_under_a_fill(run, tmp_path, model, monkeypatch):
    monkeypatch.setattr("landtrace.jobs.change._bundled", lambda: open_model(model))
    shown, pond, tent = AFTER.copy(), (300, 380, 330, 400), (142, 140, 164, 160)
    inside(shown, pond, 0)[:] = (20, 40, 250)
    filled = shown.copy()
    for place in (KEPT, pond):  # in the ground's colour, so that only these are marked
        inside(filled, place, -22)[:] = (57, 102, 62)
    inside(filled, tent, 0)[:] = 255
    options = {"model": tiny_model(tmp_path / "m", "change"), "overwrite": True}

    for pair in ((shown, filled), (filled, shown)):
        found = codes(run(*pair, **options).raster)
        assert [inside(found, place).max() for place in (KEPT, pond, tent)] == [0, 0, 1]


def test_a_model_of_unknown_resolution_leaves_changes_untyped(run, tmp_path, model, monkeypatch):
    monkeypatch.setattr("landtrace.jobs.change._bundled", lambda: open_model(model))
    tiles = [
        write_raster(tmp_path / f"{i}.tif", v, crs=None) for i, v in enumerate((BEFORE, AFTER))
    ]

    result = run(*tiles, model=tiny_model(tmp_path / "m", "change", pixel_size_m=None))

    assert set(np.unique(codes(result.raster))) == {0, 1}
    assert "no type" in result.notes[0]


def test_tiles_pair_by_stem(run, tmp_path):
    for folder, images in (("A", (BEFORE, AFTER)), ("B", (AFTER, AFTER))):
        (tmp_path / folder).mkdir()
        for stem, image in zip("xy", images, strict=True):
            cv2.imwrite(str(tmp_path / folder / f"{stem}.png"), image[..., ::-1])

    result = run(tmp_path / "A", tmp_path / "B", "out", pixel_size=0.3)

    assert result.tiles == 2
    assert_the_three_changes(codes(tmp_path / "out/x.tif"))
    assert not codes(tmp_path / "out/y.tif").any()
    (tmp_path / "A/y.png").unlink()
    with pytest.raises(InputError, match=r"y\.png has no pair"):
        run(tmp_path / "A", tmp_path / "B", "again", pixel_size=0.3)


def test_blocks_threads_and_a_resume_give_the_same_pixels(run, tmp_path, monkeypatch):
    whole = codes(run(output="whole.tif", threads=2).raster)
    monkeypatch.setattr("landtrace.compare.changes.BLOCK", 64)
    judged, judge = [], dates.changes_of_buildings

    def interrupted(*arguments):
        judged.append(None)
        if len(judged) == 10:
            raise KeyboardInterrupt
        return judge(*arguments)

    monkeypatch.setattr(dates, "changes_of_buildings", interrupted)
    paths = tmp_path / "before.tif", tmp_path / "after.tif"
    with pytest.raises(KeyboardInterrupt):
        run(*paths, threads=1)
    assert not (tmp_path / "out.tif").exists()

    assert np.array_equal(codes(run(*paths, threads=1).raster), whole)
    assert len(judged) == 16 + 1
    assert not list(tmp_path.glob(".*"))


def test_no_change_is_an_empty_layer(run, tmp_path):
    result = run(AFTER, AFTER, "out.geojson", probability=tmp_path / "p.tif")
    assert len(read_features(result.vector)) == 0
    assert not codes(result.probability).any()
    assert result.summary().startswith("No change")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"transform": north_up(0.3, WEST + 5000)}, "do not overlap"),
        ({"mask": np.zeros((SIZE, SIZE), bool)}, "do not overlap"),
        ({"crs": None}, "is georeferenced and .* is not"),
        ({"transform": north_up(10)}, "too coarse"),
    ],
)
def test_dates_that_do_not_go_together_are_refused(run, tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        run(write_raster(tmp_path / "b.tif", BEFORE, **options))
    assert not (tmp_path / "out.tif").exists()


def test_other_mistakes_are_named(run, tmp_path):
    with pytest.raises(InputError, match="both --dsm-before and --dsm-after"):
        run(dsm_after="dsm.tif")
    with pytest.raises(InputError, match="is a landcover model"):
        run(model=tiny_model(tmp_path / "m", "landcover"))
    with pytest.raises(InputError, match="is an input"):
        run(output="before.tif", overwrite=True)


def test_ground_that_fades_into_a_roof_s_colour_is_no_new_building(run):
    before = picture(SIZE, ROOFS[:6])
    rows, columns = np.indices((SIZE, SIZE))
    share = np.clip(1.2 - np.hypot(rows - 300, columns - 240) / 150, 0, 1)[..., None]
    after = np.where(share > 0, (70, 80, 60) + share * (80, 0, 0), before).astype(np.uint8)

    assert not codes(run(before, after).raster).any()


def test_surfaces_that_cannot_be_compared_are_named(run, tmp_path):
    houses = np.zeros((SIZE, SIZE), np.float32)
    for roof in ROOFS:
        inside(houses, roof, 0)[:] = 5
    hills = houses + np.float32(200 + 9 * np.sin(np.arange(SIZE) / 30))
    later = write_raster(tmp_path / "later.tif", hills)

    def against(earlier):
        return run(dsm_before=earlier, dsm_after=later, overwrite=True).notes

    assert against(write_raster(tmp_path / "datum.tif", hills - 48)) == []
    assert "the DSM of both dates" in against(later)[0]
    assert "Both must be DSMs" in against(write_raster(tmp_path / "ndsm.tif", houses))[0]
    with pytest.raises(InputError, match=r"feet\.tif seems to be in feet"):
        against(write_raster(tmp_path / "feet.tif", hills / 0.3048))


def test_swapped_surfaces_are_named(run, tmp_path):
    def surface(name, lacking):
        metres = np.full((SIZE, SIZE), 200, np.float32)
        for roof in set(ROOFS) - {lacking}:
            inside(metres, roof, 0)[:] += 5
        return write_raster(tmp_path / name, metres)

    earlier, later = surface("d0.tif", BUILT), surface("d1.tif", RAZED)

    assert run(output="a.gpkg", dsm_before=earlier, dsm_after=later).notes == []
    assert "swapped" in run(output="b.gpkg", dsm_before=later, dsm_after=earlier).notes[0]


def test_ground_that_one_date_lacks_is_not_called_unchanged(run):
    with pytest.raises(InputError, match="no valid ground inside --aoi"):
        run(BEFORE[:, :200], aoi=outline((300, 0, 480, 480)).bounds)
    collared = BEFORE.copy()
    collared[:, 240:] = 0
    assert "before.tif is pure black" in run(collared).notes[0]


@pytest.mark.parametrize("apart", [44, 70])
def test_a_lone_house_rebuilt_nearby_does_not_move_the_surface(surveyed, apart):
    roofs = [(left, 100, left + 32, 140) for left in (100, 100 + apart)]
    images = [picture(SIZE, [roof]) for roof in roofs]
    result = surveyed(*((gabled([roof]), TRANSFORM) for roof in roofs), images=images)
    found = codes(result.raster)
    assert [np.unique(inside(found, roof, 4)).tolist() for roof in roofs] == [[3], [2]]


def test_a_surface_may_lie_as_far_off_as_its_image(surveyed, tmp_path):
    away = TRANSFORM @ Affine.translation(36, 0)
    earlier = write_raster(tmp_path / "away.tif", AFTER, transform=away)
    result = surveyed((gabled(), away), (gabled(), TRANSFORM), images=(earlier, AFTER))
    assert "+10.8 m east" in result.notes[0]
    assert set(np.unique(codes(result.raster))) <= {0, 255}


def test_an_estate_on_raised_ground_does_not_lower_the_old_houses(surveyed):
    old, new = ROOFS[-2:], ROOFS[:12]
    later = gabled(old + new)
    later[:160] += 2.5
    images = picture(SIZE, old), picture(SIZE, old + new)
    result = surveyed((gabled(old), TRANSFORM), (later, TRANSFORM), images=images)
    found = codes(result.raster)
    assert all((inside(found, roof) == 2).all() for roof in new)
    assert not found[160:].any()
    assert result.height_bias_m == pytest.approx(0, abs=0.05)
