import pickle
import shutil

import numpy as np
import pytest
from shapely.affinity import translate

from landtrace.errors import InputError
from landtrace.scene.height import Heights
from landtrace.scene.source import Declared
from landtrace.training.dataset import open_dataset
from tests.rasters import NORTH, WEST, north_up, texture, town, write_raster
from tests.vectors import box, write_vector


def counted(examples):
    """Pixels of each class as they are read, which must be what each example says."""
    for example in examples:
        target = example.read().target
        assert target.shape == example.shape
        assert np.bincount(target[target < 255], minlength=len(example.counts)).tolist() == list(
            example.counts
        )
    return sum(example.counts for example in examples)


def times_labelled(examples, grid):
    """How many of the examples teach or score each pixel of a grid."""
    times = np.zeros(grid.shape, int)
    for example in examples:
        times[grid.window_of(example.grid).toslices()] += example.read().target < 255
    return times


def shows_its_labels(dataset):
    """Whether the targets lie on the red roofs of `town`."""
    samples = [example.read() for example in dataset.train + dataset.val]
    red = np.concatenate(
        [(s.inputs["image"][..., 0] > s.inputs["image"][..., 1])[s.target < 255] for s in samples]
    )
    return (red == np.concatenate([s.target[s.target < 255] for s in samples])).mean() > 0.99


def tiles(folder, count=2, suffix=".png", image="image", start=0):
    for n in range(start, start + count):
        place = {"transform": north_up(west=WEST + 100 * n)} if suffix == ".tif" else {"crs": None}
        rgb, mask, _ = town(64, n)
        write_raster(folder / image / f"{n}{suffix}", rgb, **place)
        write_raster(folder / "label" / f"{n}{suffix}", mask * 255, **place)
    return folder


@pytest.fixture
def scene(tmp_path):
    rgb, mask, roofs = town(320)
    footprints = write_vector(tmp_path / "roofs.geojson", roofs, crs="EPSG:4326")
    return write_raster(tmp_path / "image.tif", rgb), footprints, mask


@pytest.mark.parametrize("kind", ["vector", "raster"])
def test_a_scene_is_split_with_no_pixel_lost_or_shared(tmp_path, scene, kind):
    image, labels, mask = scene
    labels = labels if kind == "vector" else write_raster(tmp_path / "mask.tif", mask, nodata=0)
    dataset = pickle.loads(pickle.dumps(open_dataset("buildings", image, labels=labels)))
    train, val = counted(dataset.train), counted(dataset.val)
    assert (train + val).tolist() == np.bincount(mask.ravel()).tolist()
    assert val / (train + val) == pytest.approx(0.15, abs=0.04)
    assert (times_labelled(dataset.train + dataset.val, dataset.train[0].scene.grid) == 1).all()
    assert (dataset.train[0].read().instances is not None) == (kind == "vector")
    assert shows_its_labels(dataset)


def test_the_fingerprint_follows_labels_and_seed(scene):
    image, labels, _ = scene
    first, again, other = (
        open_dataset("buildings", image, labels=labels, seed=s) for s in (0, 0, 1)
    )
    assert first.fingerprint == again.fingerprint != other.fingerprint
    write_vector(labels, town(320, 1)[2])
    assert open_dataset("buildings", image, labels=labels).fingerprint != first.fingerprint


@pytest.mark.parametrize(
    ("task", "own", "imposed", "expected"),
    [
        ("buildings", 0.075, None, 0.3),
        ("buildings", 0.5, None, 0.5),
        ("landcover", 0.1, None, 0.1),
        ("buildings", 0.5, 0.25, 0.25),
    ],
)
def test_the_working_resolution(tmp_path, task, own, imposed, expected):
    rgb, mask, _ = town(256)
    image = write_raster(tmp_path / "image.tif", rgb, transform=north_up(own))
    labels = write_raster(tmp_path / "mask.tif", mask, transform=north_up(own))
    dataset = open_dataset(task, image, labels=labels, pixel_size_m=imposed)
    assert dataset.pixel_size_m == pytest.approx(expected)
    assert dataset.train[0].grid.resolution == pytest.approx(expected, rel=0.01)


def test_sparse_land_cover_keeps_a_rare_class_in_training(tmp_path):
    image = write_raster(tmp_path / "image.tif", texture(900))
    shapes = [
        box(0, 0, 200, 100),
        box(700, 600, 900, 700),
        box(400, 400, 405, 405),
        box(-90, 0, -80, 9),
    ]
    labels = write_vector(tmp_path / "a.gpkg", shapes, {"kind": ["field", "wood", "pond", "sea"]})
    dataset = open_dataset("landcover", image, labels=labels, class_field="kind")
    train, val = counted(dataset.train), counted(dataset.val)
    assert [each.name for each in dataset.classes] == ["field", "pond", "wood"]
    assert (train + val).tolist() == [20_000, 25, 20_000]
    assert train[1] == 25 and val[0] and val[2]
    found = "\n".join(dataset.findings)
    for fact in (
        "bands red, green, blue",
        "resolution 0.3 m",
        "1 outside the imagery",
        "pond: 2 m²",
    ):
        assert fact in found


def test_labels_over_nodata_do_not_count(tmp_path, scene):
    rgb, mask, _ = town(320)
    image = write_raster(tmp_path / "holes.tif", rgb, mask=np.indices(mask.shape)[1] < 200)
    dataset = open_dataset("buildings", image, labels=scene[1])
    assert counted(dataset.train + dataset.val).sum() == 320 * 200


def test_a_partly_mapped_scene_does_not_teach_unmapped_roofs_as_background(tmp_path):
    rgb, _, roofs = town(768)
    image = write_raster(tmp_path / "image.tif", rgb)
    corner = box(0, 0, 192, 192)
    labels = write_vector(tmp_path / "a.gpkg", [roof for roof in roofs if corner.contains(roof)])
    guessed = open_dataset("buildings", image, labels=labels)
    assert 192**2 <= counted(guessed.train + guessed.val).sum() < 250**2
    assert any("--labelled-area" in finding for finding in guessed.findings)
    area = write_vector(tmp_path / "area.geojson", [corner], crs="EPSG:4326")
    told = open_dataset("buildings", image, labels=labels, labelled_area=area)
    assert counted(told.train + told.val).sum() == 192**2
    assert shows_its_labels(told)
    within = open_dataset("buildings", image, labels=labels, aoi=corner.bounds)
    assert counted(within.train + within.val).sum() == 192**2


def test_ground_without_labels_costs_nothing(tmp_path):
    side = 1_000_000
    bands = "".join(f'<VRTRasterBand dataType="Byte" band="{n}"/>' for n in (1, 2, 3))
    write_raster(tmp_path / "one.tif", texture(8))
    source = '<SimpleSource><SourceFilename relativeToVRT="1">one.tif</SourceFilename>'
    source += '<SrcRect xOff="0" yOff="0" xSize="8" ySize="8"/>'
    source += f'<DstRect xOff="0" yOff="0" xSize="{side}" ySize="{side}"/></SimpleSource>'
    (tmp_path / "huge.vrt").write_text(
        f'<VRTDataset rasterXSize="{side}" rasterYSize="{side}"><SRS>EPSG:32633</SRS><GeoTransform>'
        f"{WEST}, 0.3, 0, {NORTH}, 0, -0.3</GeoTransform>"
        f"{bands.replace('/>', f'>{source}</VRTRasterBand>')}</VRTDataset>"
    )
    shapes = [box(0, 0, 200, 200), box(900_000, 900_000, 900_200, 900_200)]
    labels = write_vector(tmp_path / "a.gpkg", shapes, {"class": [1, 2]})
    for task in ("landcover", "buildings"):
        dataset = open_dataset(task, tmp_path / "huge.vrt", labels=labels)
        assert len(dataset.train) <= 8
        assert sum(each.counts for each in dataset.train + dataset.val)[-1] in (40_000, 80_000)


def test_plain_tiles_pair_by_stem(tmp_path):
    tiles(tmp_path / "train", 3), tiles(tmp_path / "val", 1, start=3)
    (tmp_path / "train/label/1.png").rename(tmp_path / "train/label/1_mask.png")
    dataset = open_dataset("buildings", tmp_path)
    assert [each.name for each in dataset.train + dataset.val] == ["0", "1", "2", "3"]
    assert dataset.pixel_size_m is None and shows_its_labels(dataset)
    assert open_dataset("buildings", tmp_path, declared=Declared(0.15)).val[0].shape == (32, 32)


@pytest.mark.parametrize("count", [1, 3, 20])
def test_with_no_val_folder_ground_is_held_out(tmp_path, count):
    rgb, mask, _ = town(192)
    for n in range(count):
        write_raster(tmp_path / f"images/{n}.png", rgb, crs=None)
        write_raster(tmp_path / f"masks/{n}.png", mask, crs=None)
    dataset = open_dataset("buildings", tmp_path)
    train, val = counted(dataset.train).sum(), counted(dataset.val).sum()
    assert train + val == count * 192**2
    assert val / (train + val) == pytest.approx(0.15, abs=0.03)
    assert count < 20 or not {e.name for e in dataset.train} & {e.name for e in dataset.val}


def test_georeferenced_tiles_pair_by_position(tmp_path):
    labels = tiles(tmp_path / "train", 3, ".tif") / "label"
    tiles(tmp_path / "val", 1, ".tif", start=3)
    (labels / "0.tif").rename(labels / "other.tif")
    (labels / "1.tif").rename(labels / "0.tif")
    for split in ("train", "val"):
        for n in range(4):
            heights = np.full((32, 32), n / 2, "float32")
            place = north_up(0.6, WEST + 100 * n)
            write_raster(tmp_path / split / f"ndsm/{3 - n}.tif", heights, transform=place)
    dataset = open_dataset("buildings", tmp_path)
    assert shows_its_labels(dataset)
    heights = [each.read().inputs["height"].mean() for each in dataset.train + dataset.val]
    assert heights == pytest.approx([0, 0.5, 1, 1.5])
    assert not open_dataset("buildings", tmp_path, use_heights=False).has_height


def test_tiles_may_have_vector_labels(tmp_path):
    everything = []
    for n, split in enumerate(["train", "train", "val"]):
        place = north_up(west=WEST + 20 * n)
        rgb, _, roofs = town(64, n, place)
        write_raster(tmp_path / split / f"image/{n}.tif", rgb, transform=place)
        write_vector(tmp_path / split / f"label/{n}.geojson", roofs)
        everything += roofs
    assert shows_its_labels(open_dataset("buildings", tmp_path))
    labels = write_vector(tmp_path / "all.gpkg", everything)
    assert shows_its_labels(open_dataset("buildings", tmp_path, labels=labels))


def test_tiles_whose_palettes_differ_are_matched_by_colour(tmp_path):
    tiles(tmp_path / "train"), tiles(tmp_path / "val", 1, start=2)
    for n, split in enumerate(["train", "train", "val"]):
        colormap = {n % 2: (0, 0, 0), 1 - n % 2: (255, 255, 255)}
        mask = town(64, n)[1] ^ n % 2
        write_raster(tmp_path / split / f"label/{n}.png", mask, crs=None, colormap=colormap)
    assert shows_its_labels(open_dataset("buildings", tmp_path))


def test_masks_may_mix_1_and_255_unless_255_is_ignored(tmp_path):
    tiles(tmp_path / "train"), tiles(tmp_path / "val", 1, start=2)
    write_raster(tmp_path / "train/label/0.png", town(64, 0)[1], crs=None)
    assert open_dataset("buildings", tmp_path).train[1].counts[1] == town(64, 1)[1].sum()
    assert open_dataset("buildings", tmp_path, ignore=255).train[1].counts[1] == 0


def test_two_dates(tmp_path):
    for n, split in enumerate(["train", "val"]):
        tiles(tmp_path / split, 1, image="B", start=n)
        write_raster(tmp_path / split / f"A/{n}.png", np.full((64, 64, 3), 7, "uint8"), crs=None)
    dataset = open_dataset("change", tmp_path)
    assert (dataset.val[0].read().inputs["before"] == 7).all() and shows_its_labels(dataset)
    with pytest.raises(InputError, match=r"must hold image/ and label/.*holds A/, B/, label/"):
        open_dataset("buildings", tmp_path)
    (tmp_path / "val/A/1.png").unlink()
    with pytest.raises(InputError, match=r"1\.png has no earlier image"):
        open_dataset("change", tmp_path)


def resize_label(path):
    place = {"transform": north_up(west=WEST + 100)} if path.suffix == ".tif" else {"crs": None}
    write_raster(path, np.ones((32, 32), "uint8"), **place)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda label: label.unlink(), r"1\.\w+ has no label"),
        (resize_label, r"1\.\w+ is .*another size"),
        (lambda label: label.write_text("no raster"), r"1\.\w+ is not a raster"),
        (lambda label: shutil.copy(label, label.with_suffix(".bmp")), "the same stem"),
        (lambda label: shutil.rmtree(label.parent), "must hold image/ and label/"),
    ],
)
def test_bad_tiles_are_refused(tmp_path, suffix, spoil, message):
    tiles(tmp_path / "train", 2, suffix)
    spoil(tmp_path / f"train/label/1{suffix}")
    with pytest.raises(InputError, match=message):
        open_dataset("buildings", tmp_path)


def test_a_label_with_no_image_is_refused(tmp_path):
    (tiles(tmp_path / "train") / "image/1.png").unlink()
    with pytest.raises(InputError, match=r"1\.png is a label with no image"):
        open_dataset("buildings", tmp_path)


def test_bad_scenes_are_refused(tmp_path, scene):
    image, footprints, mask = scene
    away = north_up(west=WEST + 5000)
    far_raster = write_raster(tmp_path / "far.tif", mask, transform=away)
    far = write_vector(tmp_path / "far.gpkg", [box(0, 0, 9, 9, away)])
    one = write_vector(tmp_path / "one.gpkg", [box(0, 0, 99, 99)], {"kind": ["wood"]})
    empty = write_raster(tmp_path / "empty.tif", mask * 0)
    small = write_raster(tmp_path / "small.png", mask[::2, ::2], crs=None)
    cases = [
        ("buildings", {}, "comes with no labels"),
        ("change", {"labels": footprints}, "does not hold two dates"),
        ("buildings", {"labels": far}, r"far\.gpkg does not overlap"),
        ("landcover", {"labels": far_raster}, r"far\.tif does not overlap"),
        ("buildings", {"labels": footprints, "labelled_area": far}, "no polygon on the imagery"),
        ("buildings", {"labels": footprints, "heights": Heights(far_raster)}, "does not overlap"),
        ("landcover", {"labels": one, "class_field": "kind"}, r"only one class \(wood\)"),
        ("landcover", {"labels": one, "class_field": "type"}, "no field 'type'.*: kind"),
        ("landcover", {"labels": one, "class_field": "kind", "ignore": "wood"}, "no class"),
        ("buildings", {"labels": empty}, r"only one class \(background\)"),
        ("buildings", {"labels": small}, "160 x 160 pixels"),
        ("buildings", {"labels": footprints, "bands": ["nir"]}, "nir"),
    ]
    for task, options, message in cases:
        with pytest.raises(InputError, match=message):
            open_dataset(task, image, **options)


def test_real_sheets_with_footprints(shared_data):
    folder = shared_data / "towns" / "catanduanes"
    dataset = open_dataset("buildings", folder / "sheets", labels=folder / "footprints.geojson")
    ids = set().union(*(np.unique(each.read().instances) for each in dataset.train))
    assert dataset.pixel_size_m == 0.3 and len(ids) > 120


def test_one_vector_layer_cannot_label_many_plain_tiles(tmp_path):
    tiles(tmp_path / "train")
    drawn = write_vector(tmp_path / "drawn.gpkg", [box(2, 2, 20, 20)], crs=None)
    with pytest.raises(InputError, match="cannot be paired with many tiles"):
        open_dataset("buildings", tmp_path / "train/image", labels=drawn)


def test_each_role_s_folder_may_hold_the_splits(tmp_path):
    for split, count in (("train", 3), ("val", 2)):
        for role in ("image", "label"):
            made = tiles(tmp_path / "made" / split, count, start=10 * count) / role
            shutil.copytree(made, tmp_path / "data" / f"{role}s" / split)
    dataset = open_dataset("buildings", tmp_path / "data")
    assert (len(dataset.train), len(dataset.val)) == (3, 2)
    assert shows_its_labels(dataset)


@pytest.mark.parametrize("suffix", [".png", ".shp"])
def test_sheets_take_a_plain_mask_or_a_layer_each_by_name(tmp_path, suffix):
    (tmp_path / "masks").mkdir()
    for n in range(3):
        (rgb, mask, roofs), label = town(64, n), tmp_path / "masks" / f"{n}{suffix}"
        write_raster(tmp_path / "sheets" / f"{n}.tif", rgb, transform=north_up(west=WEST + 100 * n))
        if suffix == ".png":
            write_raster(label, mask, crs=None)
        else:
            write_vector(label, [translate(roof, 100 * n) for roof in roofs])
    assert shows_its_labels(
        open_dataset("buildings", tmp_path / "sheets", labels=tmp_path / "masks")
    )


def test_the_layers_of_tiles_share_their_codes_and_one_count(tmp_path):
    tiles(tmp_path, 3, ".tif")
    shutil.rmtree(tmp_path / "label")
    (tmp_path / "label").mkdir()
    for n, more in enumerate([{"code": [10, 20]}, {}]):
        halves = [translate(box(x, 0, x + 32, 64), 100 * n) for x in (0, 32)]
        write_vector(tmp_path / "label" / f"{n}.geojson", halves, {"class": ["a", "b"]} | more)
    (tmp_path / "label" / "2.geojson").write_text('{"type": "FeatureCollection", "features": []}')
    dataset = open_dataset("landcover", tmp_path)
    assert [(each.code, each.name) for each in dataset.classes] == [(10, "a"), (20, "b")]
    assert dataset.findings[1] == "Labels: 4 features."


@pytest.mark.parametrize(("earlier", "later"), [(8, 257), (257, 8), (1 / 255, 39), (1, 8)])
def test_each_date_is_scaled_by_its_own_depth_in_the_bands_of_both(tmp_path, earlier, later):
    rgb, mask, _ = town(128)
    write_raster(tmp_path / "label" / "a.tif", mask)
    for name, values, gain in (("A", rgb, earlier), ("B", rgb[..., [0, 1, 2, 1]], later)):
        dtype = "float32" if gain < 1 else "uint8" if gain == 1 else "uint16"
        write_raster(tmp_path / name / "a.tif", values.astype(dtype) * gain)
    inputs = open_dataset("change", tmp_path).train[0].read().inputs
    assert np.abs(inputs["before"].astype(int) - inputs["image"]).mean() < 3


def test_heights_for_all_tiles_may_miss_the_first(tmp_path):
    values = np.float32(town(64, 1)[1] * 5)
    ndsm = write_raster(tmp_path / "ndsm.tif", values, transform=north_up(west=WEST + 100))
    dataset = open_dataset("buildings", tiles(tmp_path / "d", 2, ".tif"), heights=Heights(ndsm))
    assert max(each.read().inputs["height"].max() for each in dataset.train) == 5
