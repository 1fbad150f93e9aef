import datetime as dt
import json
import sqlite3
from contextlib import closing
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pyogrio
import pytest
import shapely
from rasterio.crs import CRS

from landtrace.errors import InputError
from landtrace.scene.classes import LandClass
from landtrace.scene.crs import same_crs, transform_points
from landtrace.scene.features import Features, read_features
from landtrace.scene.label_styles import vector_looks
from landtrace.vector import shapefile
from landtrace.vector.formats import VECTOR_FORMATS, WGS84, default_crs
from landtrace.vector.spool import WIDTH
from landtrace.vector.style import Style
from landtrace.vector.write import write_features
from tests.vector.scenes import UTM, placed

every_format = pytest.mark.parametrize("suffix", VECTOR_FORMATS)
TEXT_MAP = pa.map_(pa.string(), pa.string())
TEXTS = ["=1+1", 'O\'Brien "Hall"', "Forêt 森林", "007", '["a"]', "a\nb;DROP TABLE x", None]


def layer(count=None, geometries=None, crs=UTM, **fields):
    if geometries is None:
        x = np.arange(count) * 20 + np.pi
        geometries = placed(shapely.box(x, 1 / 3, x + 10, 10))
    table = pa.table({"id": np.arange(len(geometries)), **fields})
    return Features(np.array(geometries, object), table, crs)


def round_trip(path, features, crs=UTM, **options):
    notes = write_features(path, [features], crs=crs, **options)
    found = read_features(path)
    return found.take(np.argsort(found.table["id"].to_numpy())), notes


def same_points(a, b):
    return shapely.equals_identical(shapely.normalize(a), shapely.normalize(b)).all()


@every_format
def test_text_and_exact_geometry_survive(tmp_path, suffix):
    features = layer(len(TEXTS), **{"=l'été": TEXTS})
    found, notes = round_trip(tmp_path / f"Bâti de l'est{suffix}", features)
    assert found.table["=l'été"].to_pylist() == TEXTS
    assert same_points(found.geometries, features.geometries)
    assert same_crs(found.crs, UTM)
    assert notes == []


@every_format
def test_types_and_nulls_survive(tmp_path, suffix):
    fields = {
        "big": pa.array([2**53 + 1, None]),
        "small": pa.array([-3, None], pa.int32()),
        "real": pa.array([1234.5678, None]),
        "flag": pa.array([True, None]),
        "day": pa.array([dt.date(1999, 12, 31), None]),
    }
    found, notes = round_trip(tmp_path / f"out{suffix}", layer(2, **fields))
    if suffix == ".fgb":
        assert "'day'" in notes.pop()
        fields["day"] = fields["day"].cast(pa.timestamp("ms"))
    assert notes == []
    for name, column in fields.items():
        assert found.table[name].to_pylist() == column.to_pylist()
        assert found.table[name].type == column.type


@every_format
def test_mixed_missing_and_raised_geometries_keep_their_rows(tmp_path, suffix):
    square = shapely.box(0, 0, 1, 1)
    geometries = [None, square, square | shapely.box(2, 2, 3, 3), shapely.force_3d(square, 7)]
    found, _ = round_trip(tmp_path / f"out{suffix}", layer(geometries=geometries))
    assert found.geometries[0] is None
    assert shapely.equals(found.geometries[1:], geometries[1:]).all()
    assert set(shapely.get_coordinates(found.geometries[3], include_z=True)[:, 2]) == {7}


@every_format
@pytest.mark.parametrize("batches", [[], [layer(0)]])
def test_nothing_is_a_valid_empty_layer(tmp_path, suffix, batches):
    path = tmp_path / f"out{suffix}"
    write_features(path, batches, crs=UTM)
    found = read_features(path)
    assert len(found) == 0
    assert suffix == ".geojson" or not batches or found.table.column_names == ["id"]


@every_format
def test_a_failure_leaves_the_old_file_and_no_other(tmp_path, suffix):
    def failing():
        yield layer(3)
        raise InputError("the image is cut short")

    path = tmp_path / f"out{suffix}"
    write_features(path, [layer(2)], crs=UTM)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(InputError, match="cut short"):
        write_features(path, failing(), crs=UTM)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@every_format
def test_batches_are_reprojected_with_longitude_first(tmp_path, suffix):
    path = tmp_path / f"OUT{suffix.upper()}"
    write_features(path, (layer(6).take(np.array([n, n + 3])) for n in range(3)), crs=WGS84)
    found = read_features(path)
    assert len(found) == 6
    assert shapely.total_bounds(found.geometries)[:2] == pytest.approx([15, 45.1535], abs=1e-3)


@every_format
def test_fields_may_have_the_names_that_formats_use(tmp_path, suffix):
    fields = {"fid": [5, 5], "geom": ["a", "b"], "geometry": ["c", "d"], "OGC_FID": [1, 1]}
    found, _ = round_trip(tmp_path / f"gpkg{suffix}", layer(2, **fields))
    assert list(found.table.to_pydict().values())[1:] == list(fields.values())


@pytest.mark.parametrize("suffix", [".gpkg", ".shp"])
def test_names_that_differ_only_in_case_are_both_kept(tmp_path, suffix):
    found, notes = round_trip(tmp_path / f"out{suffix}", layer(1, Use=["a"], use=["b"]))
    assert found.table.to_pylist() == [{"id": 0, "Use": "a", "use_1": "b"}]
    assert "'use' is 'use_1'" in notes[0]


@pytest.mark.parametrize("suffix", [".gpkg", ".fgb", ".shp"])
def test_lists_become_text_with_a_note(tmp_path, suffix):
    found, notes = round_trip(tmp_path / f"out{suffix}", layer(1, tags=[["é", "b"]]))
    assert json.loads(found.table["tags"][0].as_py()) == ["é", "b"]
    assert "'tags'" in notes[0]


def test_geojson_keeps_lists_and_objects(tmp_path):
    fields = {
        "tags": pa.array(['{"name": "é"}'], pa.json_()),
        "names": pa.array([{"common": [("en", "Hall")]}], pa.struct({"common": TEXT_MAP})),
        "floors": [[1, None]],
        "visits": [[dt.date(2020, 1, 2)]],
        "text": ["[1]"],
    }
    assert write_features(tmp_path / "out.geojson", [layer(1, **fields)], crs=WGS84) == []
    [feature] = json.loads((tmp_path / "out.geojson").read_bytes())["features"]
    assert feature["properties"] == {
        "id": 0,
        "tags": {"name": "é"},
        "names": {"common": {"en": "Hall"}},
        "floors": [1, None],
        "visits": ["2020-01-02"],
        "text": "[1]",
    }


def test_a_geopackage_keeps_a_field_of_json(tmp_path):
    tags = pa.array(['{"name": "é"}', None], pa.json_())
    found, notes = round_trip(tmp_path / "out.gpkg", layer(2, tags=tags), style=STYLE)
    assert (found.table["tags"].combine_chunks(), notes) == (tags, [])


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson", ".fgb", ".shp"])
def test_nan_is_written_as_null(tmp_path, suffix):
    found, notes = round_trip(tmp_path / f"out{suffix}", layer(3, tall=[np.nan, None, 2.5]))
    assert (found.table["tall"].to_pylist(), notes) == ([None, None, 2.5], [])


def test_a_shapefile_holds_long_numbers_and_times_as_text_and_says_so(tmp_path):
    fields = {"cell": [2**62 + 1], "most": [10**18 - 1], "seen": [dt.datetime(2020, 1, 2, 3)]}
    found, notes = round_trip(tmp_path / "out.shp", layer(1, **fields))
    assert found.table.to_pylist() == [
        {"id": 0, "cell": str(2**62 + 1), "most": 10**18 - 1, "seen": "2020-01-02T03:00:00"}
    ]
    assert [note.split(": ")[1] for note in notes] == ["'cell'.", "'seen'."]


@every_format
def test_a_text_field_is_made_wide_enough(tmp_path, suffix):
    schema = pa.schema([pa.field("ref", pa.string(), metadata={WIDTH: "3"})])
    batches = [
        Features(layer(1).geometries, pa.table({"ref": [ref]}, schema), UTM)
        for ref in ("a1", "new-10", "new-2")
    ]
    assert write_features(tmp_path / f"out{suffix}", batches, crs=UTM) == []
    found = read_features(tmp_path / f"out{suffix}").table
    assert sorted(found["ref"].to_pylist()) == ["a1", "new-10", "new-2"]
    assert suffix == ".geojson" or found.schema.field("ref").metadata[WIDTH] == b"6"


def test_a_shapefile_says_what_it_cuts(tmp_path):
    fields = {"building_type": ["é" * 200], "building_tone": ["b"], "building_t": ["c"]}
    found, notes = round_trip(tmp_path / "out.shp", layer(1, **fields))
    assert found.table.to_pylist() == [
        {"id": 0, "building_1": "é" * 127, "building_2": "b", "building_t": "c"}
    ]
    assert len(notes) == 2
    assert "'building_type' is 'building_1'" in notes[0]
    assert "254 bytes" in notes[1]


def test_a_shapefile_past_its_limit_goes_on_in_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(shapefile, "MAX_FILE_BYTES", 5000)
    notes = write_features(tmp_path / "out.shp", [layer(40), layer(30)], crs=UTM)
    parts = sorted(tmp_path.glob("*.shp"))
    assert sum(len(read_features(part)) for part in parts) == 70
    assert all(file.stat().st_size <= 5000 for file in tmp_path.iterdir())
    assert "out.continued2.shp, out.continued3.shp" in notes[0]

    (tmp_path / "out.qix").touch()
    write_features(tmp_path / "out.shp", [layer(1, crs=None)], crs=None)
    assert {file.name for file in tmp_path.iterdir()} == {
        f"out.{suffix}" for suffix in ("shp", "shx", "dbf", "cpg")
    }


def test_geojson_is_in_degrees_unless_told_otherwise(tmp_path):
    assert default_crs("a.GeoJSON", UTM) == WGS84
    assert default_crs("a.gpkg", UTM) == UTM
    assert default_crs("a.geojson", None) is None
    unnamed = CRS.from_proj4("+proj=tmerc +lon_0=14.3 +x_0=500000 +datum=WGS84")
    found, notes = round_trip(tmp_path / "out.geojson", layer(1, crs=unnamed), crs=unnamed)
    assert shapely.bounds(found.geometries)[0, 0] == pytest.approx(14.3, abs=1e-3)
    assert "WGS 84" in notes[0]


def test_geojson_of_a_site_grid_keeps_its_coordinates(tmp_path):
    site = CRS.from_wkt('LOCAL_CS["site",UNIT["metre",1]]')
    path, features = tmp_path / "out.geojson", layer(1, crs=site)
    found, notes = round_trip(path, features, crs=default_crs(path, site))
    assert same_points(found.geometries, features.geometries)
    assert "has no CRS" in notes[0]


def test_a_shapefile_says_that_it_loses_a_datum_shift(tmp_path):
    crs = CRS.from_proj4("+proj=tmerc +lon_0=14.3 +ellps=bessel +towgs84=577,90,463,5.1,1.4,5.2,2")
    found, notes = round_trip(tmp_path / "out.shp", layer(1, crs=crs), crs=crs)
    assert not same_crs(found.crs, crs)
    assert "shift to WGS 84" in notes[0]


def test_rings_moved_into_degrees_follow_the_right_hand_rule(tmp_path):
    yard = placed(np.array([shapely.box(0, 0, 9, 9) - shapely.box(3, 3, 6, 6)]))
    features = layer(geometries=shapely.orient_polygons(yard, exterior_cw=True))
    [found] = round_trip(tmp_path / "out.geojson", features, crs=WGS84)[0].geometries
    assert found.exterior.is_ccw and not found.interiors[0].is_ccw


def test_a_polygon_is_cut_at_the_antimeridian(tmp_path):
    fiji = CRS.from_epsg(32760)
    [[x, y]] = transform_points(np.array([[180, -16.8]]), WGS84, fiji)
    roofs = [shapely.box(x - 5, y, x + 15, y + 9), shapely.box(x + 20, y, x + 30, y + 9)]
    found, _ = round_trip(tmp_path / "out.geojson", layer(geometries=roofs, crs=fiji), crs=WGS84)
    assert shapely.get_num_geometries(found.geometries).tolist() == [2, 1]
    assert shapely.bounds(found.geometries[0])[::2].tolist() == [-180, 180]
    assert shapely.area(found.to_crs(fiji).geometries) == pytest.approx([180, 90], rel=1e-4)


@every_format
@pytest.mark.parametrize("raised", [False, True])
def test_measures_are_kept_or_left_out_with_a_note(tmp_path, suffix, raised):
    kind, more = ("ZM", "7 1") if raised else ("M", "1")
    roof = shapely.from_wkt(f"POLYGON {kind} ((0 0 {more}, 1 0 {more}, 1 1 {more}, 0 0 {more}))")
    found, notes = round_trip(tmp_path / f"out{suffix}", layer(geometries=[roof]))
    assert (found.geometries[0].has_z, found.geometries[0].has_m) == (raised, suffix == ".gpkg")
    assert any("M values" in note for note in notes) == (suffix != ".gpkg")


@pytest.mark.parametrize("suffix", [".geojson", ".shp"])
def test_a_time_in_a_named_zone_stays_the_same_moment(tmp_path, suffix):
    noon = pa.array([dt.datetime(2020, 1, 2, 12)], pa.timestamp("ms", "Europe/Paris"))
    [found] = (
        round_trip(tmp_path / f"out{suffix}", layer(1, seen=noon))[0].table["seen"].to_pylist()
    )
    assert dt.datetime.fromisoformat(str(found)) == noon[0].as_py()


def test_geoparquet_describes_itself(tmp_path):
    features = layer(2)
    write_features(tmp_path / "out.parquet", [features], crs=UTM)
    geo = json.loads(pyarrow.parquet.read_metadata(tmp_path / "out.parquet").metadata[b"geo"])
    column = geo["columns"][geo["primary_column"]]
    assert column["geometry_types"] == ["Polygon"]
    assert column["crs"]["id"] == {"authority": "EPSG", "code": 32633}
    assert column["bbox"] == shapely.total_bounds(features.geometries).tolist()


def test_a_crs_that_cannot_apply_is_refused(tmp_path):
    with pytest.raises(InputError, match="no georeferencing"):
        write_features(tmp_path / "out.gpkg", [layer(1, crs=None)], crs=UTM)
    far_side = CRS.from_proj4("+proj=ortho +lon_0=-165 +lat_0=-45 +datum=WGS84")
    with pytest.raises(InputError, match="outside the area"):
        write_features(tmp_path / "out.gpkg", [layer(1)], crs=far_side)
    assert not list(tmp_path.iterdir())


STYLE = Style.of_classes([LandClass(40, "<b>Forêt</b> & 'co'", "#10ff20")])


def test_a_geopackage_carries_its_style(tmp_path):
    path = tmp_path / "land's.gpkg"
    write_features(path, [layer(1, **{"class": [40]})], crs=UTM, style=STYLE)
    with closing(sqlite3.connect(path)) as database:
        query = "SELECT f_table_name, styleQML FROM layer_styles WHERE useAsDefault"
        [(table, qml)] = database.execute(query)
    root = ElementTree.fromstring(qml)
    assert table == pyogrio.list_layers(path)[0][0] == "land's"
    assert root.find(".//category").get("label") == "<b>Forêt</b> & 'co'"
    assert root.find(".//Option[@name='color']").get("value") == "16,255,32,255"


def test_a_style_file_is_replaced_only_if_it_is_ours(tmp_path):
    path, style = tmp_path / "out.fgb", tmp_path / "out.qml"
    for _ in range(2):
        assert write_features(path, [layer(1)], crs=UTM, style=STYLE) == []
    assert ElementTree.parse(style).find("renderer-v2").get("attr") == "class"
    style.write_text("mine")
    assert "was kept" in write_features(path, [layer(1)], crs=UTM, style=STYLE)[0]
    assert style.read_text() == "mine"


@every_format
@pytest.mark.parametrize("name", ["New!/out", "New!out", "old;new"])
def test_a_name_is_not_taken_for_a_uri(tmp_path, monkeypatch, suffix, name):
    (here := tmp_path / "here").mkdir()
    monkeypatch.chdir(here)
    (path := tmp_path / f"{name}{suffix}").parent.mkdir(exist_ok=True)
    found, notes = round_trip(path, layer(2, **{"class": [40, 40]}), style=STYLE)
    assert (found.table["id"].to_pylist(), notes) == ([0, 1], [])
    assert same_crs(found.crs, UTM)
    assert vector_looks(str(path), "class")["40"].color == "#10ff20"
    assert not list(here.iterdir())
