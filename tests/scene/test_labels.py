import pickle

import cv2
import numpy as np
import pytest
import rasterio.features
import shapely
from rasterio.windows import Window

from landtrace.errors import InputError
from landtrace.scene import polygons
from landtrace.scene.classes import LandClass
from landtrace.scene.grid import Grid
from landtrace.scene.labels import open_labels
from landtrace.scene.palettes import GID_CLASSES, ISPRS_CLASSES
from landtrace.vector.style import Style
from tests.rasters import CRS, TRANSFORM, texture, town, write_raster
from tests.vectors import box, write_vector

GRID = Grid(TRANSFORM, 128, 128, rasterio.crs.CRS.from_user_input(CRS))
BESIDE = Window(128, 0, 128, 128)
MASK = town(128)[1]
STRIPES = np.repeat(np.arange(4), 32)[None].repeat(128, axis=0)
THREE = [box(0, 0, 32, 128), box(32, 0, 64, 128), box(64, 0, 96, 128)]


def codes(labels, grid=None):
    """The user's code at each pixel, and -1 where there is none."""
    values, valid = labels.read(grid or labels.grid)
    table = np.array([each.code for each in labels.classes] + [-1] * 256)
    assert np.array_equal(valid, values[..., 0] != 255)
    return table[values[..., 0]]


def stripes(tmp_path, values, dtype="uint8", name="label.tif", **options):
    return write_raster(tmp_path / name, np.array(values, dtype)[STRIPES], **options)


def rgb(classes):
    return [list(bytes.fromhex(each.color[1:])) for each in classes]


MASKS = {
    "0/1": (MASK, {}),
    "0/255": (MASK * 255, {}),
    "0/1 with nodata 0": (MASK, {"nodata": 0}),
    "0/255 with nodata 0": (MASK * 255, {"nodata": 0}),
    "one bit": (MASK, {"nbits": 1}),
    "float": (MASK.astype("float32"), {}),
    "16 bits": (MASK.astype("uint16") * 65535, {}),
    "white on black": (np.dstack([MASK * 255] * 3), {}),
    "red on black": (np.dstack([MASK * 200, MASK * 0, MASK * 0]), {"nodata": 0}),
    "palette": (MASK, {"colormap": {0: (0, 0, 0), 1: (128, 0, 0)}}),
    "jpeg": (MASK * 255, {"compress": "jpeg"}),
    "sparse": (MASK, {"tiled": True, "blockxsize": 16, "blockysize": 16, "sparse_ok": True}),
}


@pytest.mark.parametrize(("values", "options"), MASKS.values(), ids=MASKS)
def test_one_mask_gives_one_answer_however_it_is_saved(tmp_path, values, options):
    labels = open_labels(write_raster(tmp_path / "a.tif", values, **options), "buildings")
    assert np.array_equal(codes(labels), MASK)


@pytest.mark.parametrize(
    ("task", "values", "options", "expected"),
    [
        ("buildings", [0, 1, 255, 0], {}, [0, 1, -1, 0]),
        ("buildings", [0, 0, 255, 0], {"nodata": 255}, [0, 0, -1, 0]),
        ("change", [0, 2, 3, 4], {}, [0, 1, 1, 1]),
        ("landcover", [0, 11, 42, 255], {}, [0, 11, 42, 255]),
        ("landcover", [0, 11, 42, 95], {"nodata": 0}, [-1, 11, 42, 95]),
        ("landcover", [0, 1, 2, 255], {}, [0, 1, 2, -1]),
        ("landcover", [0, 1, 2, 255], {"nodata": 0}, [-1, 1, 2, 255]),
        ("landcover", [0, 255, 0, 255], {}, [0, 255, 0, 255]),
        ("landcover", [111, 512, 41001, -9999], {"dtype": "int32"}, [111, 512, 41001, -1]),
        ("landcover", [1, 2, 7, np.nan], {"dtype": "float32"}, [1, 2, 7, -1]),
    ],
)
def test_codes_are_kept_and_unlabelled_ground_is_no_class(
    tmp_path, task, values, options, expected
):
    labels = open_labels(stripes(tmp_path, values, **options), task)
    assert codes(labels)[0, ::32].tolist() == expected


@pytest.mark.parametrize("ignore", [[7, 9], "7,9", ("7", 9.0)])
def test_ignored_codes_are_unlabelled(tmp_path, ignore):
    labels = open_labels(stripes(tmp_path, [1, 7, 9, 4]), "landcover", ignore=ignore)
    assert codes(labels)[0, ::32].tolist() == [1, -1, -1, 4]


@pytest.mark.parametrize(
    ("task", "values", "message"),
    [
        ("buildings", STRIPES.astype("uint8"), "not clear which mark buildings"),
        ("change", MASK + 1, "not clear which mark change"),
        ("buildings", texture(128, bands=1), "not clear which mark"),
        ("landcover", texture(128), "shades of a picture"),
        ("landcover", (STRIPES / 3).astype("float32"), "fractions"),
        ("landcover", np.arange(300, dtype="uint16")[None], "limit is 255 classes"),
        ("landcover", (STRIPES * 40_000).astype("int32"), "code 120000|code 80000"),
        ("landcover", texture(32, bands=5), "5 bands"),
    ],
)
def test_rasters_that_are_no_labels_are_refused(tmp_path, task, values, message):
    with pytest.raises(InputError, match=message):
        open_labels(write_raster(tmp_path / "a.tif", values), task)


def test_a_raster_keeps_its_palette_and_names(tmp_path):
    colormap = {11: (0, 0, 200), 42: (0, 99, 0), 95: (1, 2, 3)}
    path = stripes(tmp_path, [11, 42, 95, 95], colormap=colormap)
    (tmp_path / "label.tif.aux.xml").write_text(
        '<PAMDataset><PAMRasterBand band="1"><CategoryNames>'
        f"{'<Category/>' * 11}<Category>water</Category>"
        "</CategoryNames></PAMRasterBand></PAMDataset>"
    )
    (tmp_path / "label.qml").write_text(
        '<qgis><paletteEntry value="42" color="#00ff00" label="for&#234;t"/></qgis>'
    )
    assert open_labels(path, "landcover").classes == [
        LandClass(11, "water", "#0000c8"),
        LandClass(42, "forêt", "#00ff00"),
        LandClass(95, "class 95", "#010203"),
    ]


def test_an_attribute_table_names_classes(tmp_path):
    path = stripes(tmp_path, [3, 3, 8, 8])
    columns = "".join(
        f'<FieldDefn index="{n}"><Name>f{n}</Name><Type>{2 * (n == 1)}</Type><Usage>{usage}</Usage>'
        "</FieldDefn>"
        for n, usage in enumerate([5, 2, 6, 7, 8])
    )
    (tmp_path / "label.tif.aux.xml").write_text(
        f'<PAMDataset><PAMRasterBand band="1"><GDALRasterAttributeTable>{columns}<Row index="0">'
        "<F>8</F><F>Building</F><F>255</F><F>0</F><F>16</F></Row>"
        "</GDALRasterAttributeTable></PAMRasterBand></PAMDataset>"
    )
    assert open_labels(path, "landcover").classes[1] == LandClass(8, "Building", "#ff0010")
    assert codes(open_labels(path, "buildings"))[0, ::32].tolist() == [0, 0, 1, 1]


def test_colours_become_classes_and_black_is_unlabelled(tmp_path):
    colours = np.array([(200, 30, 30), (30, 160, 30), (40, 40, 220), (0, 0, 0)], "uint8")
    painted = colours[np.roll(STRIPES, 5, axis=1)]
    painted[9, 9] += 1
    labels = open_labels(write_raster(tmp_path / "a.tif", painted), "landcover")
    assert rgb(labels.classes) == colours[[1, 2, 0]].tolist()
    assert codes(labels)[9, 9::32].tolist() == [3, 1, 2, -1]
    lossy = write_raster(tmp_path / "b.tif", painted, compress="jpeg", photometric="ycbcr")
    with pytest.raises(InputError, match="saved without loss"):
        open_labels(lossy, "landcover")


def test_benchmark_colours_may_be_slightly_off(tmp_path):
    path = stripes(tmp_path, [(252, 255, 250), (0, 3, 254), (252, 255, 0), (0, 0, 0)])
    assert codes(open_labels(path, "landcover", known=ISPRS_CLASSES))[0, ::32].tolist() == [
        1,
        2,
        5,
        -1,
    ]
    assert codes(open_labels(path, "landcover", known=GID_CLASSES))[0, ::32].tolist() == [
        -1,
        4,
        3,
        5,
    ]


def test_the_isprs_palette_is_recognised(tmp_path):
    path = write_raster(tmp_path / "a.tif", np.array([rgb(ISPRS_CLASSES)], "uint8"))
    assert open_labels(path, "landcover").classes == list(ISPRS_CLASSES)
    assert codes(open_labels(path, "buildings")).tolist() == [[0, 1, 0, 0, 0, 0]]


def test_a_real_palette_with_sparse_codes(shared_data):
    labels = open_labels(shared_data / "odd" / "lc.tif", "landcover", ignore=0)
    assert [each.code for each in labels.classes][:4] == [11, 21, 22, 23]


@pytest.mark.parametrize("name", ["a.gpkg", "a.geojson", "a.shp", "a.parquet"])
@pytest.mark.parametrize("crs", [CRS, "EPSG:4326", "EPSG:3857"])
def test_text_classes_in_any_format_and_crs(tmp_path, name, crs):
    kinds = {"kind": ["wäter", "Forest", " forest"]}
    path = write_vector(tmp_path / name, shapely.force_3d(THREE, 30), kinds, crs=crs)
    labels = pickle.loads(
        pickle.dumps(open_labels(path, "landcover", over=GRID, class_field="kind"))
    )
    assert [(each.code, each.name) for each in labels.classes] == [(1, "Forest"), (2, "wäter")]
    assert np.array_equal(codes(labels), np.array([2, 1, 1, -1])[STRIPES])


@pytest.mark.parametrize("values", [[0, 300, 7], [0.0, 300.0, 7.0], ["0", "300", " 7"]])
def test_numbers_are_codes_and_other_fields_give_names_and_colours(tmp_path, values):
    fields = {"kind": values, "Name": ["a", "b", "c"], "color": ["#F00", "0,128,0,255", "?"]}
    path = write_vector(tmp_path / "a.gpkg", THREE, fields)
    first, middle, last = open_labels(path, "landcover", class_field="kind").classes
    assert (first, last) == (LandClass(0, "a", "#ff0000"), LandClass(300, "b", "#008000"))
    assert (middle.code, middle.name) == (7, "c")


@pytest.mark.parametrize("name", ["a.gpkg", "a.fgb"])
def test_a_qgis_style_gives_names_and_colours(tmp_path, name):
    from landtrace.scene.features import read_features
    from landtrace.vector.write import write_features

    classes = [LandClass(4, "<wet> & 'wild'", "#123456"), LandClass(9, "dry", "#abcdef")]
    rows = read_features(write_vector(tmp_path / "plain.gpkg", THREE, {"class": [4, 9, 4]}))
    write_features(tmp_path / name, [rows], crs=rows.crs, style=Style.of_classes(classes))
    assert open_labels(tmp_path / name, "landcover").classes == classes


def test_names_take_the_codes_of_known_classes(tmp_path):
    path = write_vector(tmp_path / "a.gpkg", THREE, {"class": ["Tree", "car", "pond"]})
    labels = open_labels(path, "landcover", over=GRID, known=ISPRS_CLASSES)
    assert codes(labels)[0, ::32].tolist() == [4, 5, 7, -1]


def test_overlaps_and_odd_rows(tmp_path):
    bow_tie = shapely.Polygon([TRANSFORM @ p for p in [(96, 0), (128, 32), (128, 0), (96, 32)]])
    shapes = [box(8, 8, 16, 16), THREE[0], bow_tie, box(0, 64, 8, 72), box(0, 96, 8, 104)]
    shapes += [THREE[1].centroid, box(900, 0, 910, 10)]
    kinds = {"class": ["pond", "field", "pond", None, "cloud", "pond", "far"]}
    path = write_vector(tmp_path / "a.gpkg", shapes, kinds)
    labels = open_labels(path, "landcover", over=GRID, ignore="Cloud")
    assert codes(labels)[[10, 40, 16, 66, 100], [10, 10, 100, 4, 4]].tolist() == [2, 1, 2, 1, -1]
    assert labels.notes[0] == (
        "Labels: 7 features; 1 outside the imagery; 1 that are no polygons; "
        "1 with no class; 1 invalid and repaired."
    )


def test_neighbours_have_their_own_ids_and_the_rest_is_background(tmp_path):
    path = write_vector(tmp_path / "a.geojson", THREE[:2], crs="EPSG:4326")
    area = write_vector(tmp_path / "area.fgb", [box(0, 0, 96, 128)], crs="EPSG:3857")
    assert codes(open_labels(path, "buildings", over=GRID))[0, ::32].tolist() == [1, 1, 0, 0]
    labels = open_labels(path, "buildings", over=GRID, labelled_area=area)
    assert codes(labels)[0, ::32].tolist() == [1, 1, 0, -1]
    assert labels.instances(GRID)[0, ::32].tolist() == [1, 2, 0, 0]


def test_a_change_layer_is_read_by_its_status(tmp_path):
    path = write_vector(tmp_path / "a.gpkg", THREE, {"status": ["new", "unchanged", "not_seen"]})
    assert codes(open_labels(path, "change", over=GRID))[0, ::32].tolist() == [1, 0, -1, 0]


def test_any_window_agrees_with_drawing_every_polygon(tmp_path):
    random = np.random.default_rng(0)
    grid = GRID.window(Window(0, 0, 600, 600))
    centres = shapely.points(grid.to_world(random.uniform(-20, 620, (1500, 2))))
    shapes = shapely.buffer(centres, random.uniform(0.5, 3, 1500), quad_segs=2)
    labels = open_labels(write_vector(tmp_path / "a.fgb", shapes), "buildings", over=grid)
    whole = rasterio.features.rasterize(shapes, grid.shape, transform=TRANSFORM)
    for place in random.integers(1, 300, (20, 4)).tolist():
        assert np.array_equal(
            codes(labels, grid.window(Window(*place))), whole[Window(*place).toslices()]
        )


def test_vector_labels_that_are_refused(tmp_path, monkeypatch):
    path = write_vector(tmp_path / "a.gpkg", THREE * 400, {"osm_id": list(range(1200))})
    with pytest.raises(InputError, match=r"--class-field; the fields are: osm_id"):
        open_labels(path, "landcover")
    with pytest.raises(InputError, match="limit of 255 classes"):
        open_labels(path, "landcover", class_field="osm_id")
    with pytest.raises(InputError, match="no georeferencing"):
        open_labels(path, "buildings", over=Grid(rasterio.Affine.identity(), 8, 8))
    monkeypatch.setattr(polygons, "MAX_LABEL_POLYGONS", 1000)
    with pytest.raises(InputError, match="more than 1,000 polygons"):
        open_labels(path, "buildings")


@pytest.mark.parametrize(
    ("fields", "field", "expected"),
    [
        ({"kind": ["Building", "grass", "car"]}, "kind", [1, 0, 0, 0]),
        ({"class": ["water", "roofs", "low vegetation"]}, None, [0, 1, 0, 0]),
        ({"class": [4, 0, 9], "name": ["tree", "building", "car"]}, None, [0, 1, 0, 0]),
        ({"kind": ["house", "background", "house"], "class_id": [0, 1, 0]}, "kind", [1, 0, 1, 0]),
        ({"kind": ["building", "garage", "shed"]}, "kind", [1, 1, 1, 0]),
        ({"class": ["building", "water tower", "shed"]}, None, [1, 1, 1, 0]),
        ({"class": ["wood", "grass", "brick"]}, None, [1, 1, 1, 0]),
        ({"class": ["Built-up area", "bare_soil", "water bodies"]}, None, [1, 0, 0, 0]),
        ({"kind": ["yes", "water_tower", "no"]}, "kind", [1, 1, 0, 0]),
        (
            {"class": ["house", None, "barn"], "name": ["Lake View", "Mill Road", ""]},
            None,
            [1, 1, 1, 0],
        ),
    ],
)
def test_of_land_cover_polygons_only_buildings_are_buildings(tmp_path, fields, field, expected):
    path = write_vector(tmp_path / "a.gpkg", THREE, fields)
    labels = open_labels(path, "buildings", over=GRID, class_field=field)
    assert codes(labels)[0, ::32].tolist() == expected


@pytest.mark.parametrize(
    ("values", "ignore", "expected"),
    [
        ([10, -9999, 30], None, [10, -1, 30]),
        ([10, -1, 30], -1, [10, -1, 30]),
        (["10", "NA", "30"], "NA", [10, -1, 30]),
        (["05", "5", "7.0"], None, [5, 5, 7]),
    ],
)
def test_one_odd_value_in_a_field_renumbers_no_other(tmp_path, values, ignore, expected):
    path = write_vector(tmp_path / "a.gpkg", THREE, {"class": values})
    labels = open_labels(path, "landcover", over=GRID, ignore=ignore)
    assert codes(labels)[0, :96:32].tolist() == expected


@pytest.mark.parametrize(
    ("task", "values", "names", "expected"),
    [
        ("buildings", [0, 1, 1, 0], {0: "building", 1: "other"}, [1, 0, 0, 1]),
        ("buildings", [0, 1, 2, 0], {0: "building"}, [1, 0, 0, 1]),
        ("landcover", [1, 2, 3, 255], {1: "1", 255: "255"}, [1, 2, 3, -1]),
    ],
)
def test_a_style_s_names_decide_unless_they_repeat_the_code(
    tmp_path, task, values, names, expected
):
    entries = "".join(f'<paletteEntry value="{code}" label="{names[code]}"/>' for code in names)
    (tmp_path / "label.qml").write_text(f"<qgis>{entries}</qgis>")
    assert codes(open_labels(stripes(tmp_path, values), task))[0, ::32].tolist() == expected


def test_under_a_palette_with_white_first_the_rarer_is_the_class(tmp_path):
    colormap = {0: (255, 255, 255), 1: (0, 0, 0)}
    for values in ([0, 1, 1, 1], [1, 0, 0, 0]):
        path = stripes(tmp_path, values, name=f"{values[0]}.tif", colormap=colormap)
        assert codes(open_labels(path, "buildings"))[0, ::32].tolist() == [1, 0, 0, 0]
    with pytest.raises(InputError, match="shows the value 0 as white"):
        open_labels(stripes(tmp_path, [0, 0, 1, 1], colormap=colormap), "buildings")


@pytest.mark.parametrize(
    ("shades", "shrink"),
    [([30, 200], 8), ([(200, 0, 0), (0, 200, 0)], 2), ([(9,) * 3, (99,) * 3], 8)],
)
def test_land_cover_with_smoothed_edges_is_refused(tmp_path, shades, shrink):
    disc = cv2.circle(
        np.zeros((128 * shrink,) * 2, np.uint8), (64 * shrink,) * 2, 50 * shrink, 1, -1
    )
    smooth = cv2.resize(np.array(shades, np.uint8)[disc], (128, 128), interpolation=cv2.INTER_AREA)
    with pytest.raises(InputError, match="smoothed edges"):
        open_labels(write_raster(tmp_path / "a.tif", smooth), "landcover")


def test_many_parcels_and_a_few_thin_classes_are_no_shades(tmp_path):
    parcels = np.kron(np.arange(144, dtype=np.uint8).reshape(12, 12), np.ones((10, 10), np.uint8))
    parcels[:, 9:100:10] = np.arange(144, 154)
    assert len(open_labels(write_raster(tmp_path / "a.tif", parcels), "landcover").classes) == 154


def test_a_labelled_area_may_be_in_a_picture_s_own_coordinates(tmp_path):
    plain = Grid(rasterio.Affine.identity(), 128, 128)
    area = write_vector(tmp_path / "area.shp", [shapely.box(0, 0, 64, 128)], crs=None)
    mask = stripes(tmp_path, [0, 1, 1, 1], name="a.png", crs=None)
    labels = open_labels(mask, "buildings", over=plain, labelled_area=area)
    assert codes(labels)[0, ::32].tolist() == [0, 1, -1, -1]


def test_several_black_codes_under_a_white_zero_are_refused_by_their_values(tmp_path):
    colormap = {0: (255, 255, 255), 1: (0, 0, 0), 2: (0, 0, 0)}
    with pytest.raises(InputError, match="has the values 0, 1, 2"):
        open_labels(stripes(tmp_path, [0, 1, 2, 0], colormap=colormap), "buildings")


@pytest.mark.parametrize(("first", "read_as"), [(1, 1), (255, -1)])
def test_sheets_may_mark_buildings_with_1_or_255_unless_one_has_both(tmp_path, first, read_as):
    one = MASK.astype(np.uint8)
    one[0, 0] = first
    write_raster(tmp_path / "a.tif", one)
    write_raster(tmp_path / "b.tif", MASK * np.uint8(255), transform=GRID.window(BESIDE).transform)
    assert np.array_equal(
        codes(open_labels(tmp_path, "buildings"))[:, 128:], MASK * np.int8(read_as)
    )


def test_sheets_that_number_their_colours_differently_are_refused(tmp_path):
    red, green, values = (255, 0, 0), (0, 255, 0), MASK.astype(np.uint8) + 1
    beside = {"transform": GRID.window(BESIDE).transform}
    write_raster(tmp_path / "a.tif", values, colormap={1: red, 2: green})
    write_raster(tmp_path / "b.tif", values, colormap={1: red, 2: green, 3: (9, 9, 9)}, **beside)
    assert [each.code for each in open_labels(tmp_path, "landcover").classes] == [1, 2]
    write_raster(tmp_path / "b.tif", values, colormap={2: red, 1: green}, **beside)
    with pytest.raises(InputError, match=r"#00ff00 is 2 in .*a\.tif and 1 in .*b\.tif"):
        open_labels(tmp_path, "landcover")


def test_sheets_of_one_palette_may_differ_in_their_nodata(tmp_path):
    values, colours = MASK.astype(np.uint8) + 1, {1: (255, 0, 0), 2: (0, 255, 0)}
    beside = GRID.window(BESIDE).transform
    write_raster(tmp_path / "a.tif", values, colormap=colours, nodata=0)
    write_raster(tmp_path / "b.tif", values, colormap=colours, nodata=255, transform=beside)
    assert np.array_equal(codes(open_labels(tmp_path, "landcover")), np.tile(values, 2))
