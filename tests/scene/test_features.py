import json
import sqlite3
import struct
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyogrio
import pytest
import rasterio.crs
import shapely
from affine import Affine

from landtrace.errors import InputError
from landtrace.scene import features
from landtrace.scene.features import is_mirrored, iter_features, read_features, repair
from landtrace.scene.grid import Grid
from landtrace.scene.labels import open_labels
from landtrace.vector.write import write_features
from tests.rasters import CRS
from tests.vectors import box, write_vector

FORMATS = [".gpkg", ".geojson", ".fgb", ".shp", ".parquet"]
BOXES = [box(0, 0, 10, 10), box(100, 0, 110, 10), box(200, 0, 210, 10)]
NAMES = ["=1+1", 'Église "Süd"', "森"]


@pytest.mark.parametrize("suffix", FORMATS)
def test_every_format_gives_the_same_rows(tmp_path, suffix):
    path = write_vector(tmp_path / f"é a{suffix}", BOXES, {"name": NAMES}, crs="EPSG:4326")
    read = read_features(path).to_crs(rasterio.crs.CRS.from_user_input(CRS))
    found = dict(zip(read.table["name"].to_pylist(), read.geometries, strict=True))
    assert max(shapely.hausdorff_distance([found[name] for name in NAMES], BOXES)) < 0.02


@pytest.mark.parametrize("suffix", FORMATS)
def test_batches_and_bounds(tmp_path, suffix, monkeypatch):
    monkeypatch.setattr(features, "BATCH_SIZE", 2)
    path = write_vector(tmp_path / f"a{suffix}", BOXES, {"name": NAMES})
    assert [len(batch) for batch in iter_features(path, columns=[])] == [2, 1]
    assert read_features(path, bounds=BOXES[1].bounds).table["name"].to_pylist() == [NAMES[1]]
    nothing = read_features(path, bounds=(0, 0, 1, 1))
    assert (len(nothing), nothing.table.column_names) == (0, ["name"])


def test_rows_without_geometry_are_kept(tmp_path):
    table = pa.table({"name": NAMES, "geom": [None, BOXES[0].wkb, None]})
    options = {"geometry_name": "geom", "geometry_type": "Polygon", "crs": str(CRS)}
    pyogrio.write_arrow(table, tmp_path / "a.fgb", spatial_index="NO", **options)
    read = read_features(tmp_path / "a.fgb")
    assert read.geometries.tolist() == [None, BOXES[0], None]
    assert read.table["name"].to_pylist() == NAMES


def test_a_geopackage_row_id_is_a_field_on_request(tmp_path):
    path = write_vector(tmp_path / "a.gpkg", BOXES, {"fid": [5, 7, 9], "name": NAMES})
    assert read_features(path).table.column_names == ["name"]
    assert read_features(path, keep_fid=True).table["fid"].to_pylist() == [5, 7, 9]
    assert read_features(path, columns=["fid"]).table["fid"].to_pylist() == [5, 7, 9]


def test_curves_become_segments(tmp_path):
    circle = struct.pack("<BII", 1, 10, 1) + struct.pack("<BII6d", 1, 8, 3, 0, 0, 20, 0, 0, 0)
    table = pa.table({"geom": [shapely.box(0, 0, 1, 1).wkb, circle]})
    path = tmp_path / "a.gpkg"
    pyogrio.write_arrow(table, path, geometry_name="geom", geometry_type="Unknown", crs=str(CRS))
    assert shapely.area(read_features(path).geometries) == pytest.approx([1, 314.2], rel=0.01)


def test_of_several_layers_the_one_with_the_field_is_read(tmp_path):
    path = write_vector(tmp_path / "a.gpkg", BOXES, {"kind": NAMES}, layer="cover")
    write_vector(path, BOXES[:1], layer="area")
    assert len(read_features(path, columns=["kind"])) == 3
    with pytest.raises(InputError, match=r"several layers \(cover, area\)"):
        read_features(path)


def test_a_missing_field_names_those_that_exist(tmp_path):
    path = write_vector(tmp_path / "a.fgb", BOXES, {"kind": NAMES, "note": NAMES})
    with pytest.raises(InputError, match=r"no field 'class'.*kind, note"):
        read_features(path, columns=["class"])


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_missing_or_damaged_file_is_named(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    with pytest.raises(InputError, match="no such file"):
        read_features(path)
    path.write_text("{ nonsense")
    with pytest.raises(InputError, match=rf"a\{suffix} cannot be read"):
        read_features(path)


@pytest.mark.filterwarnings("ignore:Non closed ring")
def test_a_ring_left_open_is_closed(tmp_path):
    shape = {"type": "Polygon", "coordinates": [[[0, 0], [1, 0], [1, 1], [0, 1]]]}
    (tmp_path / "a.geojson").write_text(json.dumps({"type": "Feature", "geometry": shape}))
    assert read_features(tmp_path / "a.geojson").geometries[0].area == 1


@pytest.mark.parametrize(("attribute", "ids"), [("", None), ('id="a7"', ["a7"])])
def test_kml_in_folders_is_one_layer_with_ids_only_if_it_has_them(tmp_path, attribute, ids):
    ring = "<LinearRing><coordinates>0,0 1,0 1,1 0,0</coordinates></LinearRing>"
    shape = f"<Polygon><outerBoundaryIs>{ring}</outerBoundaryIs></Polygon>"
    path = tmp_path / "a.kml"
    folders = f"<Folder><Folder><Placemark {attribute}>{shape}</Placemark></Folder></Folder>"
    path.write_text(f"<kml><Document>{folders}</Document></kml>")
    assert read_features(path).table.to_pydict().get("id") == ids


def write_geojson(path, members):
    """A feature for each of `members`, which replace its own."""
    shape = shapely.geometry.mapping(shapely.box(0, 0, 1, 1))
    rows = [{"type": "Feature", "properties": {}, "geometry": shape} | each for each in members]
    if path.suffix == ".geojson":
        path.write_text(json.dumps({"type": "FeatureCollection", "features": rows}))
    elif path.suffix == ".geojsons":
        path.write_text("".join(f"\x1e{json.dumps(row, indent=1)}\n" for row in rows))
    else:
        path.write_text("".join(f"{json.dumps(row)}\r\n\r\n" for row in rows))
    return path


@pytest.mark.parametrize("suffix", [".geojson", ".geojsonl", ".geojsons"])
@pytest.mark.parametrize("kind", ["Faeture", None])
def test_a_feature_that_gdal_would_skip_is_refused(tmp_path, suffix, kind):
    path, decoy = tmp_path / f"a{suffix}", {"properties": {"geometry": {"features": [1, 2]}}}
    assert len(read_features(write_geojson(path, [{}, decoy, {"geometry": None}]))) == 3
    with pytest.raises(InputError, match="has 3 features, and only 2 can be read"):
        read_features(write_geojson(path, [{}, {"type": kind}, {}]))


RING = [[0, 0], [1, 0], [1, 1], [0, 0]]
ESRI_ROW = {"attributes": {}, "geometry": {"rings": [RING]}}
ROW = {"type": "Feature", "properties": {}, "geometry": {"type": "Polygon", "coordinates": [RING]}}


@pytest.mark.parametrize(
    "page",
    [
        {"type": "FeatureCollection", "features": [ROW]},
        {"geometryType": "esriGeometryPolygon", "fields": [], "features": [ESRI_ROW]},
    ],
)
def test_one_page_of_a_servers_layer_is_refused(tmp_path, page):
    path = tmp_path / "query.json"
    path.write_text(json.dumps(page | {"exceededTransferLimit": False}))
    assert len(read_features(path)) == 1
    path.write_text(json.dumps(page | {"exceededTransferLimit": True}))
    with pytest.raises(InputError, match="only the first 1 rows of a larger layer"):
        read_features(path)


@pytest.mark.filterwarnings("ignore:Unsupported geometry type")
@pytest.mark.parametrize("suffix", [".geojson", ".geojsonl", ".geojsons"])
@pytest.mark.parametrize("bounds", [None, (0, 0, 1, 1)])
@pytest.mark.parametrize(
    "geometry",
    [
        {"type": "Polygon", "coordinates": [[[str(x), str(y)] for x, y in RING]]},
        {"type": "Polygon", "coordinates": [[[x, y, None] for x, y in RING]]},
        {"type": "Polygon", "coordinates": [RING, [[str(x), y] for x, y in RING]]},
        {"coordinates": [[RING], [[[x, y, None] for x, y in RING]]], "type": "MultiPolygon"},
        {"type": "MultiPolygon", "coordinates": [[RING], [[*RING[:2], [None, 1], RING[0]]]]},
        {"type": "Polygon", "coordinates": RING},
        {"type": "MultiPolygon", "coordinates": [RING]},
        json.dumps({"type": "Polygon", "coordinates": [RING]}),
    ],
)
def test_a_shape_that_gdal_would_blank_is_refused(tmp_path, suffix, bounds, geometry):
    path = write_geojson(tmp_path / f"a{suffix}", [{}, {"geometry": geometry}, {"geometry": None}])
    with pytest.raises(InputError, match="has 3 features, and the geometry of 1 cannot be read"):
        read_features(path, bounds=bounds)


@pytest.mark.filterwarnings("ignore:.*too many members")
def test_a_null_measure_and_a_field_named_coordinates_are_not_malformed(tmp_path):
    shape = {"coordinates": [[[x, y, 0, None] for x, y in RING]], "type": "Polygon"}
    rows = [{"geometry": shape, "properties": {"coordinates": ["1", None]}}]
    assert read_features(write_geojson(tmp_path / "a.geojson", rows)).geometries[0].area == 0.5


@pytest.mark.filterwarnings("ignore:Non closed ring")
@pytest.mark.parametrize("suffix", [".geojson", ".geojsonl", ".geojsons"])
@pytest.mark.parametrize("rings", [None, [], [[]], [RING[:1]], [RING[:2]]])
def test_a_shape_written_with_no_area_is_a_row(tmp_path, suffix, rings):
    rows = [{}, {"geometry": {"type": "Polygon", "coordinates": rings}}]
    first, second = repair(read_features(write_geojson(tmp_path / f"a{suffix}", rows)).geometries)
    assert (first.area, second) == (1, None)


@pytest.mark.parametrize("suffix", [".shp", ".dbf", ".fgb"])
@pytest.mark.parametrize("bounds", [None, shapely.total_bounds(BOXES).tolist()])
def test_a_file_cut_short_is_refused(tmp_path, suffix, bounds):
    path = write_vector(tmp_path / f"a{suffix.replace('dbf', 'shp')}", BOXES, {"name": NAMES})
    part = path.with_suffix(suffix)
    part.write_bytes(part.read_bytes()[:-30])
    with pytest.raises(InputError, match=rf"a\{suffix} is truncated"):
        read_features(path, bounds=bounds and tuple(bounds))


@pytest.mark.parametrize("suffix", [".fgb", ".gpkg"])
def test_times_keep_their_meaning(tmp_path, suffix):
    ten = np.array(["2021-05-12T10:00", "2021-05-12T10:00", "NaT"], "datetime64[ms]")
    # GDAL counts a zone in quarters of an hour from 100, and has 0 for none.
    zones = {"zoned": np.array([108, 104, 0]), "mixed": np.array([108, 0, 0])}
    path, shapes = tmp_path / f"a{suffix}", shapely.to_wkb([shapely.box(0, 0, 1, 1)] * 3)
    options = {"geometry_type": "Polygon", "crs": "EPSG:4326", "SPATIAL_INDEX": "NO"}
    pyogrio.raw.write(path, shapes, [ten] * 3, [*zones, "plain"], gdal_tz_offsets=zones, **options)
    table = read_features(path).table
    assert {
        name: [each and str(each) for each in table[name].to_pylist()]
        for name in table.column_names
    } == {
        "zoned": ["2021-05-12 08:00:00+00:00", "2021-05-12 09:00:00+00:00", None],
        "mixed": ["2021-05-12T10:00:00+02:00", "2021-05-12T10:00:00", None],
        "plain": ["2021-05-12 10:00:00", "2021-05-12 10:00:00", None],
    }
    write_features(tmp_path / "b.gpkg", [read_features(path)], crs=None)
    again = read_features(tmp_path / "b.gpkg").table
    assert again.drop_columns("mixed").equals(table.drop_columns("mixed"))
    assert again["mixed"].to_pylist()[:2] == [f"2021-05-12T10:00:00.000{z}" for z in ("+02:00", "")]
    assert set(pyogrio.read_info(tmp_path / "b.gpkg")["ogr_types"]) == {"OFTDateTime"}


@pytest.mark.filterwarnings("ignore:Several features with id")
@pytest.mark.parametrize(
    ("ids", "kept"), [([205, 0], True), (["a", "b"], True), ([7, 7], False), ([7, None], False)]
)
def test_the_ids_of_geojson_features_are_kept_if_they_tell_them_apart(tmp_path, ids, kept):
    path = write_geojson(tmp_path / "a.geojson", [{"id": each} for each in ids])
    assert read_features(path, keep_fid=True).table.to_pydict() == ({"id": ids} if kept else {})


@pytest.mark.parametrize(
    ("texts", "are_dates"),
    [
        (["2021-05-12", None], True),
        (["2021-05-12T10:00:00Z", "2021-05-12T10:00:00.5+02:00"], True),
        (["12:30:00"], True),
        (["2021/05/12"], False),
        (["1234-02-31"], False),
        (["12:30"], False),
        (["2021-05-12T10:00:00", "2021-05-12T10:00:00+02:00"], False),
    ],
)
def test_text_that_only_looks_like_a_date_stays_text(tmp_path, texts, are_dates):
    path = write_geojson(tmp_path / "a.geojson", [{"properties": {"ref": t}} for t in texts])
    column = read_features(path).table["ref"]
    assert pa.types.is_temporal(column.type) if are_dates else column.to_pylist() == texts


def test_a_coded_field_keeps_its_numbers_and_names_the_classes(tmp_path):
    path = write_vector(tmp_path / "a.gpkg", BOXES, {"use": pa.array([1, 3, 9], pa.int32())})
    with closing(sqlite3.connect(path)) as database:
        database.executescript("""
            CREATE TABLE gpkg_data_columns (
                table_name, column_name, name, title, description, mime_type, constraint_name
            );
            CREATE TABLE gpkg_data_column_constraints (
                constraint_name, constraint_type, value, min, min_is_inclusive, max,
                max_is_inclusive, description
            );
            INSERT INTO gpkg_data_columns (table_name, column_name, constraint_name)
            VALUES ('a', 'use', 'uses');
            INSERT INTO gpkg_data_column_constraints
                (constraint_name, constraint_type, value, description)
            VALUES ('uses', 'enum', '1', 'house'), ('uses', 'enum', '3', 'shop');
        """)
    column = read_features(path).table["use"]
    assert (column.type, column.to_pylist()) == (pa.int32(), [1, 3, 9])
    classes = open_labels(path, "landcover", class_field="use").classes
    assert [(each.code, each.name) for each in classes[:2]] == [(1, "house"), (3, "shop")]


def test_rows_can_be_picked_from_text_that_parquet_keeps_as_views(tmp_path):
    path = write_vector(tmp_path / "a.parquet", BOXES, {"name": pa.array(NAMES, pa.string_view())})
    assert read_features(path).take(np.array([2])).table["name"].to_pylist() == NAMES[2:]


def test_repair_keeps_rows_and_area():
    texts = [
        "POLYGON ((0 0, 2 2, 2 0, 0 2, 0 0))",
        "POLYGON Z ((0 0 5, 1 0 5, 1 1 5, 0 0 5))",
        "MULTIPOLYGON (((0 0, 2 0, 2 1, 0 1, 0 0)), ((1 0, 3 0, 3 1, 1 1, 1 0)))",
        "GEOMETRYCOLLECTION (POINT (9 9), POLYGON ((0 0, 1 0, 1 1, 0 1, 0 0)))",
        *("LINESTRING (0 0, 1 1)", "POLYGON EMPTY", "POLYGON ((0 0, 1 1, 2 2, 0 0))", None),
    ]
    repaired = repair(shapely.from_wkt(texts))
    assert shapely.area(repaired[:4]).tolist() == [2, 0.5, 3, 1]
    assert not shapely.has_z(repaired).any()
    assert repaired[4:].tolist() == [None] * 4


def test_any_scribble_is_repaired_to_valid_polygons():
    scribbles = shapely.polygons(np.random.default_rng(0).integers(0, 6, (300, 7, 2)))
    repaired = repair(scribbles)
    repaired = repaired[~shapely.is_missing(repaired)]
    assert len(repaired) > 250 and shapely.is_valid(repaired).all()
    assert set(shapely.get_type_id(repaired)) == {3, 6}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("stored", "read"),
    [
        ("2020-01-01T10:00:00.123456Z", "2020-01-01 10:00:00.123456+00:00"),
        ("2020/01/01 10:00:00+00", "2020/01/01 10:00:00+00"),
        ("0000-00-00T00:00:00Z", "0000-00-00T00:00:00Z"),
        ("", ""),
    ],
)
def test_a_geopackage_may_hold_any_text_as_a_time(tmp_path, stored, read):
    path, shapes = tmp_path / "a.gpkg", shapely.to_wkb([shapely.box(0, 0, 1, 1)])
    options = {"geometry_type": "Polygon", "crs": "EPSG:4326", "SPATIAL_INDEX": "NO"}
    pyogrio.raw.write(path, shapes, [np.zeros(1, "datetime64[ms]")], ["seen"], **options)
    with closing(sqlite3.connect(path, autocommit=True)) as database:
        database.execute("UPDATE a SET seen = ?", [stored])
    found = read_features(path)
    assert str(found.table["seen"][0].as_py()) == read
    for suffix in ("gpkg", "fgb", "geojson", "shp", "parquet"):
        write_features(tmp_path / f"b.{suffix}", [found], crs=None)
        assert len(read_features(tmp_path / f"b.{suffix}")) == 1


def test_a_layer_on_a_site_grid_is_not_mirrored(tmp_path):
    boxes = [shapely.box(0, y, 5, y + 5) for y in (-40, -20, 20)]
    path = write_vector(tmp_path / "a.gpkg", boxes, crs=None)
    assert is_mirrored(path, Grid(Affine.identity(), 50, 50, None))
    assert not is_mirrored(path, Grid(Affine(1, 0, 0, 0, -1, 50), 50, 50, None))


@pytest.mark.parametrize(("name", "kept"), [("建筑类型", "建筑类"), ("id_здания", "id_зда")])
def test_a_shapefile_s_field_name_may_be_cut_inside_a_character(tmp_path, name, kept):
    path = write_vector(tmp_path / "a.shp", BOXES, {"placeholde": NAMES})
    table = path.with_suffix(".dbf")
    table.write_bytes(table.read_bytes().replace(b"placeholde", name.encode()[:10]))
    assert read_features(path).table.to_pydict() == {kept: NAMES}
    assert read_features(path, columns=[kept]).table.to_pydict() == {kept: NAMES}
    assert shapely.equals(read_features(path, columns=[]).geometries, BOXES).all()
