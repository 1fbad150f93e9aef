import gc
import shutil
import tempfile
import zipfile

import pytest

from landtrace.errors import InputError
from landtrace.scene import zipped
from landtrace.scene.features import read_features
from landtrace.scene.labels import open_labels
from tests.scene.test_features import BOXES, NAMES, write_geojson
from tests.vectors import write_vector

STYLE = """<qgis><renderer-v2 attr="class"><categories>
<category value="1" label="orchard"/></categories></renderer-v2></qgis>"""


def pack(folder, inside="", strays=()):
    """Move a folder into a zip beside it."""
    with zipfile.ZipFile(path := folder.with_suffix(".zip"), "w", zipfile.ZIP_DEFLATED) as archive:
        for file in folder.rglob("*"):
            archive.write(file, inside + file.relative_to(folder).as_posix())
        for name in strays:
            archive.writestr(name, "{}")
    shutil.rmtree(folder)
    return path


@pytest.mark.parametrize("suffix", [".shp", ".geojson", ".gpkg", ".fgb", ".gdb"])
@pytest.mark.parametrize("inside", ["", "Données 2024.1/"])
def test_a_zip_gives_the_rows_of_its_layer(tmp_path, suffix, inside):
    layer = write_vector(tmp_path / "z" / f"a{suffix}", BOXES, {"name": NAMES})
    plain = read_features(layer)
    strays = ["README.txt", "metadata.json", f"__MACOSX/{inside}._a{suffix}", f"{inside}.DS_Store"]
    read = read_features(pack(layer.parent, inside, strays))
    assert (list(read.geometries), read.table, read.crs) == (
        list(plain.geometries),
        plain.table,
        plain.crs,
    )


def test_one_layer_in_two_formats_is_one_layer(tmp_path):
    for suffix in (".shp", ".geojson"):
        write_vector(tmp_path / "z" / f"a{suffix}", BOXES)
    assert len(read_features(pack(tmp_path / "z"))) == 3


def test_of_several_files_the_one_with_the_field_is_read(tmp_path):
    write_vector(tmp_path / "z" / "area.shp", BOXES[:1])
    write_vector(tmp_path / "z" / "cover.gpkg", BOXES, {"kind": NAMES})
    path = pack(tmp_path / "z")
    assert len(read_features(path, columns=["kind"])) == 3
    with pytest.raises(InputError, match=r"z.zip holds several layers \(area, cover\)"):
        read_features(path)


def test_zipped_geojson_keeps_its_ids(tmp_path):
    (tmp_path / "z").mkdir()
    write_geojson(tmp_path / "z" / "a.geojson", [{"id": 7}, {"id": 3}])
    assert read_features(pack(tmp_path / "z"), keep_fid=True).table.to_pydict() == {"id": [7, 3]}


def test_lost_rows_are_refused_under_the_zips_name(tmp_path):
    (tmp_path / "z").mkdir()
    write_geojson(tmp_path / "z" / "a.geojson", [{}, {"type": "Faeture"}])
    with pytest.raises(InputError, match=r"z\.zip.a\.geojson has 2 features, and only 1"):
        read_features(pack(tmp_path / "z"))


@pytest.mark.parametrize("where", ["z/a.qml", "z.qml"])
def test_a_style_counts_in_the_zip_or_beside_it(tmp_path, where):
    write_vector(tmp_path / "z" / "a.shp", BOXES, {"class": [1, 1, 1]})
    (tmp_path / where).write_text(STYLE)
    assert open_labels(pack(tmp_path / "z"), "landcover").classes[0].name == "orchard"


def test_a_zip_saved_again_is_read_again(tmp_path):
    for count in (1, 3):
        write_vector(tmp_path / "z" / "a.gpkg", BOXES[:count])
        assert len(read_features(pack(tmp_path / "z"))) == count


def test_a_cut_or_oversized_zip_is_refused(tmp_path, monkeypatch):
    path = pack(write_vector(tmp_path / "z" / "a.gpkg", BOXES).parent)
    monkeypatch.setattr(zipped, "MAX_UNZIPPED_BYTES", 1000)
    with pytest.raises(InputError, match="holds more than"):
        read_features(path)
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(InputError, match=r"z\.zip cannot be unzipped"):
        read_features(path)


def test_nothing_is_unpacked_outside_its_folder_or_left_behind(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    path = pack(write_vector(tmp_path / "z" / "a.gpkg", BOXES).parent, inside="../")
    assert len(read_features(path)) == 3
    zipped._unpack.cache_clear()
    gc.collect()
    assert not any(scratch.iterdir())
