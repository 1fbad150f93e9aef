import json
import pickle
import subprocess
import sys

import numpy as np
import pyproj
import pytest
import shapely
from rasterio.windows import Window

from landtrace.errors import InputError
from landtrace.scene.aoi import open_aoi
from landtrace.scene.imagery import open_imagery
from landtrace.scene.scene import Scene
from landtrace.scene.source import Declared, open_raster
from tests.rasters import NORTH, WEST, north_up, texture, write_raster

TO_DEGREES = pyproj.Transformer.from_crs(32633, 4326, always_xy=True).transform
BOX = WEST + 30, NORTH - 60, WEST + 45, NORTH - 30  # Columns 100 to 150 and rows 100 to 200


@pytest.fixture
def image(tmp_path):
    return open_imagery(write_raster(tmp_path / "image.tif", texture(256)))


def geojson(path, *shapes):
    features = [
        {"type": "Feature", "properties": {}, "geometry": json.loads(shapely.to_geojson(shape))}
        for shape in shapely.transform(shapes, TO_DEGREES, interleaved=False)
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


def test_layers_on_other_grids_are_read_together(tmp_path, image):
    earlier = write_raster(tmp_path / "a.tif", texture(64, 128), transform=north_up(0.6))
    metres = np.full((50, 25), 7, np.float32)
    metres[:10] = -0.4
    heights = open_raster(write_raster(tmp_path / "h.tif", metres, transform=north_up(1.5)))
    scene = pickle.loads(pickle.dumps(Scene(image, open_imagery(earlier), heights)))
    inputs, valid = scene.read(scene.grid)
    assert valid[:128].all() and not valid[128:].any()
    assert np.array_equal(scene.valid(scene.grid), valid)
    assert inputs["height"][[0, 100, 100], [0, 0, 200], 0].tolist() == [0, 7, -1]
    assert len(scene.blocks(scene.grid, 128)) == 2
    assert len(scene.paths) == 3
    assert scene.fingerprint != Scene(image).fingerprint


def test_a_plain_layer_lies_corner_to_corner(tmp_path, image):
    def scene(rows, columns):
        path = write_raster(tmp_path / "a.png", texture(rows, columns), crs=None)
        return Scene(image, before=open_imagery(path))

    assert np.array_equal(scene(256, 256).read(image.grid).inputs["before"], texture(256))
    assert scene(171, 171).read(image.grid).valid.all()
    with pytest.raises(InputError, match=r"a.png is 256 x 250 pixels"):
        scene(250, 256)


def test_the_resolution_must_be_known_and_fine_enough(tmp_path, image):
    plain = write_raster(tmp_path / "a.png", texture(64), crs=None)
    with pytest.raises(InputError, match=r"a.png .* --pixel-size"):
        Scene(open_imagery(plain)).working_grid(0.3)
    assert Scene(open_imagery(plain)).working_grid(None).shape == (64, 64)
    assert Scene(open_imagery(plain, Declared(0.6))).working_grid(0.3).shape == (128, 128)
    with pytest.raises(InputError, match=r"image.tif is too coarse"):
        Scene(image).working_grid(0.07)


@pytest.mark.parametrize("form", ["numbers", "text", "degrees", "file"])
def test_an_area_of_interest_in_every_form(tmp_path, image, form):
    value = {
        "numbers": BOX,
        "text": ", ".join(map(str, BOX)),
        "degrees": (*TO_DEGREES(*BOX[:2]), *TO_DEGREES(*BOX[2:])),
        "file": geojson(tmp_path / "a,b.geojson", shapely.box(*BOX)),
    }[form]
    scene = pickle.loads(pickle.dumps(Scene(image, aoi=open_aoi(value, image.grid))))
    expected = np.zeros((256, 256), bool)
    expected[100:200, 100:150] = True
    inputs, valid = scene.read(scene.grid)
    assert np.array_equal(valid, expected)
    assert np.array_equal(scene.valid(scene.grid), expected)
    assert np.array_equal(inputs["image"], texture(256))
    assert scene.blocks(scene.grid, 128) == list(scene.grid.blocks(128))
    assert scene.blocks(scene.grid, 80) == [Window(80, 80, 80, 80), Window(80, 160, 80, 80)]
    assert scene.fingerprint != Scene(image).fingerprint


def test_holes_and_overlaps_in_an_area(tmp_path, image):
    ring = shapely.box(*BOX).buffer(999).difference(shapely.box(*BOX))
    aoi = open_aoi(geojson(tmp_path / "a.geojson", ring, ring), image.grid)
    assert (~aoi.mask(image.grid)).sum() == 50 * 100
    assert Window(110, 110, 22, 22) not in Scene(image, aoi=aoi).blocks(image.grid, 22)


def test_the_whole_world_is_an_area(image):
    assert open_aoi("-180,-90,180,90", image.grid).mask(image.grid).all()


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("1,2,3", "four numbers"),
        ("3,2,1,4", "west under east"),
        ("1,2,nan,4", "four numbers"),
        ("1,2,3,4", "does not meet the image"),
        ("gone.gpkg", "gone.gpkg"),
    ],
)
def test_a_bad_area_is_refused(image, value, message):
    with pytest.raises(InputError, match=message):
        open_aoi(value, image.grid)


def test_an_area_needs_polygons_on_the_image(tmp_path, image):
    with pytest.raises(InputError, match="no polygons"):
        open_aoi(geojson(tmp_path / "a.geojson", shapely.Point(BOX[:2])), image.grid)
    with pytest.raises(InputError, match="does not meet"):
        open_aoi(geojson(tmp_path / "b.geojson", shapely.Point(WEST, 4e6).buffer(9)), image.grid)


def test_reading_imports_no_vector_library(image):
    code = f"""
import sys
from landtrace.scene import aoi, imagery, scene
s = scene.Scene(imagery.open_imagery({image.name!r}))
s.read(s.working_grid(0.3))
print(*{{"shapely", "pyproj", "pyogrio", "pyarrow"}} & sys.modules.keys())"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
