import json
import subprocess
import sys

import numpy as np
import pytest
import shapely

import landtrace
from landtrace import InputError
from landtrace.cli.app import run
from landtrace.model.folder import bundled_names
from tests.models import tiny_model
from tests.rasters import CRS, WEST, north_up, texture, town, write_raster

RGB, MASK, ROOFS = town(256)
HEIGHTS = (6.5 * MASK + texture(256, bands=1)[..., 0] / 999).astype("float32")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("model"))


def only(*paths, **options):
    [finding] = landtrace.inspect(*paths, **options).findings
    return finding


def write_layer(path, shapes, crs=CRS, **fields):
    features = [
        {
            "type": "Feature",
            "geometry": shape and shapely.geometry.mapping(shape),
            "properties": {name: values[row] for name, values in fields.items()},
        }
        for row, shape in enumerate(shapes)
    ]
    named = {"crs": {"type": "name", "properties": {"name": crs}}} if crs else {}
    path.write_text(json.dumps({"type": "FeatureCollection", **named, "features": features}))
    return path


def write_dataset(folder, label, images=("image",)):
    for split in ("train", "val"):
        for role, values in {**dict.fromkeys(images, RGB), "label": label}.items():
            write_raster(folder / split / role / "a.tif", values, crs=None)
    return folder


def test_with_no_path_it_lists_the_bundled_models(capsys):
    assert run(["inspect", "--json"]) == 0
    findings = json.loads(capsys.readouterr().out)["findings"]
    assert [each["path"] for each in findings] == bundled_names() != []
    assert all(each["facts"]["licence"] and each["facts"]["pixel_size_m"] for each in findings)


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("a", RGB, "image"),
        ("a", texture(256, bands=1).astype("uint16") * 8, "image"),
        ("a", np.zeros_like(RGB), "image"),
        ("a", RGB.astype("float32") / 255, "image"),
        ("a", HEIGHTS, "height"),
        ("town_DSM", (HEIGHTS * 100).astype("uint16"), "height"),
        ("a", MASK * 255, "labels"),
        ("a", np.zeros_like(MASK), "labels"),
        ("a", np.float32([11, 42])[MASK], "labels"),
        ("a", np.uint8([[255, 255, 255], [0, 0, 255]])[MASK], "labels"),
    ],
)
def test_the_kind_of_a_raster_is_guessed(tmp_path, model, name, values, kind):
    assert only(write_raster(tmp_path / f"{name}.tif", values), model=model).kind == kind


def test_an_image_in_feet_has_its_true_pixel_size_and_bands(tmp_path, model):
    placing = {"transform": north_up(1, 1e6, 2e5), "crs": "EPSG:2263"}
    path = write_raster(tmp_path / "a.tif", RGB, colours=("blue", "green", "red"), **placing)
    found = only(path, model=model)
    assert found.facts["pixel_size_m"] == pytest.approx(0.3048, rel=1e-3)
    assert found.facts["bands"] == ["blue", "green", "red"]
    assert found.facts["crs"].endswith("(EPSG:2263)") and not found.problems


@pytest.mark.parametrize(
    ("values", "placing"),
    [(RGB, {"transform": north_up(10)}), (RGB, {"crs": None}), (RGB[..., :2], {})],
    ids=["too coarse", "no pixel size", "no colour"],
)
def test_a_problem_is_the_jobs_own_refusal(tmp_path, model, values, placing):
    path = write_raster(tmp_path / "a.tif", values, **placing)
    [problem] = only(path, model=model).problems
    with pytest.raises(InputError) as refusal:
        landtrace.buildings(path, tmp_path / "out.tif", model=model)
    assert problem.message == str(refusal.value)


def test_a_batch_is_checked_tile_by_tile(tmp_path, model):
    for name, values in {"a": RGB, "b": RGB[..., :2], "c": RGB}.items():
        write_raster(tmp_path / f"{name}.tif", values, crs=None)
    found = only(tmp_path, model=model, pixel_size=0.3)
    assert found.facts["tiles"] == 3 and "b.tif has no" in found.problems[0].message


def test_elevations_are_told_from_heights_above_ground(tmp_path):
    ndsm = only(write_raster(tmp_path / "a.tif", HEIGHTS))
    dsm = only(write_raster(tmp_path / "b.tif", HEIGHTS + 1000, units="ft"))
    assert ndsm.facts["above_ground"] and not ndsm.problems
    assert [each.job for each in dsm.problems] == ["--ndsm"]
    assert dsm.facts["sampled_range_m"] == pytest.approx([304.8, 306.8], abs=0.2)


def test_labels_list_their_classes(tmp_path):
    classes = only(write_raster(tmp_path / "a.tif", np.uint8([11, 42])[MASK])).facts["classes"]
    assert [(c["code"], c["pixels"]) for c in classes] == [(11, (1 - MASK).sum()), (42, MASK.sum())]


def test_a_vector_layer_shows_its_fields_and_faults(tmp_path):
    bow_tie = shapely.Polygon(shapely.get_coordinates(ROOFS[0])[[0, 2, 1, 3]])
    uses = ["[bold]shop", "[bold]shop", None]
    found = only(write_layer(tmp_path / "a.geojson", [ROOFS[0], bow_tie, None], use=uses))
    assert found.facts["geometries"] == {"polygon": 2, "missing": 1}
    assert found.facts["fields"] == [{"name": "use", "type": "string", "values": {uses[0]: 2}}]
    assert "Invalid geometries: 1" in found.notes[0] and not found.problems


def test_metres_saved_as_degrees_and_points_are_problems(tmp_path):
    unplaced = only(write_layer(tmp_path / "a.geojson", ROOFS, crs=None))
    points = only(write_layer(tmp_path / "b.geojson", shapely.centroid(ROOFS)))
    empty = only(write_layer(tmp_path / "c.geojson", []))
    assert "off the Earth" in unplaced.problems[0].message
    assert all("no polygons" in each.problems[0].message for each in (points, empty))


def test_files_that_miss_the_image_are_named(tmp_path, model):
    image = write_raster(tmp_path / "image.tif", RGB)
    far = write_raster(tmp_path / "far.tif", HEIGHTS, transform=north_up(west=WEST + 5000))
    near = write_layer(tmp_path / "near.geojson", ROOFS)
    findings = landtrace.inspect(image, far, near, model=model).findings
    assert [len(each.problems) for each in findings] == [0, 1, 0]


@pytest.mark.parametrize(
    ("task", "label", "images"),
    [
        ("buildings", MASK * 255, ["image"]),
        ("landcover", MASK + 3, ["image"]),
        ("change", MASK, "AB"),
    ],
)
def test_a_data_set_is_opened_for_the_task_it_suits(tmp_path, task, label, images):
    found = only(write_dataset(tmp_path, label, images))
    assert (found.kind, found.facts["task"], found.problems) == ("dataset", task, [])
    assert found.facts["training_examples"] == found.facts["validation_examples"] == 1


def test_a_label_of_another_size_stops_training(tmp_path):
    [problem] = only(write_dataset(tmp_path, MASK[:100])).problems
    assert problem.job == "train buildings" and "size" in problem.message


def test_a_scene_with_labels_is_a_data_set(tmp_path):
    labels = write_layer(tmp_path / "a.geojson", ROOFS, use=["shop", "home"] * 8)
    found = only(write_raster(tmp_path / "a.tif", RGB), labels=labels, class_field="use")
    assert {each["name"] for each in found.facts["classes"]} == {"shop", "home"}


def test_what_cannot_be_read_is_an_error_alone_and_a_finding_among_others(tmp_path, model):
    damaged = tiny_model(tmp_path / "damaged")
    (damaged / "model.onnx").write_bytes(b"not a graph")
    with pytest.raises(InputError, match="damaged"):
        landtrace.inspect(damaged)
    assert [f.kind for f in landtrace.inspect(damaged, model).findings] == ["unreadable", "model"]
    with pytest.raises(InputError, match=r"gone\.tif"):
        landtrace.inspect(model, tmp_path / "gone.tif")
    with pytest.raises(InputError, match=r"gone\.tif"):
        landtrace.inspect(tmp_path / "gone.tif", labels=write_layer(tmp_path / "a.geojson", ROOFS))
    with pytest.raises(InputError, match="damaged"):
        landtrace.inspect(write_raster(tmp_path / "a.tif", RGB), model=damaged)


def test_bands_are_about_the_image_and_not_the_heights_beside_it(tmp_path, model):
    paths = write_raster(tmp_path / "a.tif", RGB), write_raster(tmp_path / "b.tif", HEIGHTS)
    findings = landtrace.inspect(*paths, model=model, bands="blue,green,red").findings
    assert [(each.kind, each.problems) for each in findings] == [("image", []), ("height", [])]


def test_what_the_options_would_stop_is_a_problem(tmp_path, model):
    image = write_raster(tmp_path / "a.tif", RGB)
    needy = tiny_model(tmp_path / "needy", height="required")
    labels = write_layer(tmp_path / "a.geojson", ROOFS)
    assert "without heights" in only(image, model=needy).problems[0].message
    assert "no INT8" in only(image, model=model, numerics="int8").problems[0].message
    assert "does not meet" in only(image, labels=labels, aoi="1,2,3,4").problems[0].message


def test_it_needs_no_torch(tmp_path, model):
    paths = [write_dataset(tmp_path, MASK), model, write_layer(tmp_path / "a.geojson", ROOFS)]
    code = "import sys; sys.modules['torch'] = None; from landtrace.cli import main; main()"
    command = [sys.executable, "-c", code, "inspect", *paths]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.count("Nothing was found that would stop a job.") == 3
