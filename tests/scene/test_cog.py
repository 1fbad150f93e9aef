from xml.etree import ElementTree

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from affine import Affine
from rasterio.crs import CRS
from rasterio.windows import Window

from landtrace.scene import tiff
from landtrace.scene.classes import LandClass
from landtrace.scene.cog import BLOCK, Bands, write_class_names, write_cog
from landtrace.scene.grid import Grid
from tests.rasters import TRANSFORM

UTM = CRS.from_epsg(32633)


def legend(*codes):
    return [LandClass(code, f'<é & "{code}">', f"#10{i:02x}30") for i, code in enumerate(codes)]


def write(path, values, bands, transform=TRANSFORM, crs=UTM):
    grid = Grid(transform, values.shape[1], values.shape[0], crs)
    write_cog(path, grid, grid.blocks(BLOCK), lambda window: values[window.toslices()], bands)
    return path


@pytest.mark.parametrize("big", [False, True], ids=["classic", "bigtiff"])
@pytest.mark.parametrize("shape", [(1, 1), (512, 512), (513, 40), (1100, 2300)])
def test_gdal_reads_back_every_level(tmp_path, monkeypatch, shape, big):
    if big:
        monkeypatch.setattr(tiff, "_CLASSIC_LIMIT", 0)
    values = np.random.default_rng(0).integers(0, 3, shape, np.uint8)
    path = write(tmp_path / "a.tif", values, Bands.of_classes(legend(0, 1, 2)))
    assert path.read_bytes()[2] == (43 if big else 42)
    with rasterio.open(path) as raster:
        assert raster.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert (raster.transform, raster.crs, raster.nodata) == (TRANSFORM, UTM, 255)
        assert np.array_equal(raster.read(1), values)
        depth = len(raster.overviews(1))
    assert max(shape) / 2**depth <= 512
    for level in range(depth):
        with rasterio.open(path, overview_level=level) as overview:
            step = 2 ** (level + 1)
            assert np.array_equal(overview.read(1), values[::step, ::step])


def test_the_layout_is_the_one_that_the_header_promises(tmp_path):
    values = np.random.default_rng(0).integers(0, 2, (1100, 1100), np.uint8)
    path = write(tmp_path / "a.tif", values, Bands.of_classes(legend(0, 1)))
    data, directories, tiles = path.read_bytes(), [], []
    with rasterio.open(path) as raster:
        for level, count in ((1, 1), (0, 2), (None, 3)):
            directories.append(int(raster.get_tag_item("IFD_OFFSET", "TIFF", 1, level)))
            tiles += [
                [
                    int(raster.get_tag_item(f"BLOCK_{what}_{x}_{y}", "TIFF", 1, level))
                    for what in ("OFFSET", "SIZE")
                ]
                for y, x in np.ndindex(count, count)
            ]
    assert directories == sorted(directories, reverse=True)
    assert max(directories) < tiles[0][0]
    assert tiles == sorted(tiles)
    for start, size in tiles:
        end = start + size
        assert int.from_bytes(data[start - 4 : start], "little") == size
        assert data[end - 4 : end] == data[end : end + 4]


@pytest.mark.parametrize(
    ("codes", "dtype", "nodata"),
    [
        ((0, 7), "uint8", 255),
        ((0, 255), "uint8", 254),
        ((111, 523), "uint16", 65535),
        ((-1, 70000), "int32", 2**31 - 1),
    ],
)
def test_codes_names_and_colours_are_kept(tmp_path, codes, dtype, nodata):
    classes = legend(*codes)
    path = write(
        tmp_path / "a.tif", np.array([codes] * 600), Bands.of_classes(classes, "landcover")
    )
    write_class_names(path, classes)
    with rasterio.open(path) as raster:
        assert (raster.dtypes[0], raster.nodata) == (dtype, nodata)
        assert tuple(raster.read(1)[0]) == codes
        assert raster.tags()["LANDTRACE_TASK"] == "landcover"
        assert raster.tags()[f"CLASS_{codes[1]}"] == classes[1].name
        if dtype != "int32":
            assert raster.colormap(1)[codes[1]] == (0x10, 1, 0x30, 255)
            assert len(raster.files) == 2


@pytest.mark.parametrize("codes", [(0, 7), (-1, 70000)])
def test_gdal_finds_a_table_of_only_the_classes_in_the_file(tmp_path, codes):
    path = write(tmp_path / "a.tif", np.array([codes]), Bands.of_classes(legend(*codes)))
    rasterio.shutil.copy(path, tmp_path / "copy.vrt", driver="VRT")
    rows = ElementTree.parse(tmp_path / "copy.vrt").iter("Row")
    assert [[cell.text for cell in row] for row in rows] == [
        [str(code), f'<é & "{code}">', "16", str(green), "48"] for green, code in enumerate(codes)
    ]


@pytest.mark.parametrize(
    ("transform", "crs"),
    [
        (TRANSFORM @ Affine.rotation(20), UTM),
        (Affine(1e-5, 0, 10, 0, 1e-5, 50), CRS.from_epsg(4326)),
        (TRANSFORM, CRS.from_proj4("+proj=eqearth +datum=WGS84")),
        (TRANSFORM, CRS.from_proj4("+proj=tmerc +lon_0=13.1 +ellps=GRS80 +units=us-ft")),
        (Affine.identity(), None),
    ],
)
def test_floats_keep_any_grid(tmp_path, transform, crs):
    values = np.random.default_rng(0).random((30, 600, 5), np.float32)
    path = write(tmp_path / "a.tif", values, Bands.of_floats(*"abcde", unit="m"), transform, crs)
    with rasterio.open(path) as raster:
        assert raster.transform == transform
        assert (raster.crs and raster.crs.to_proj4()) == (crs and crs.to_proj4())
        assert (raster.descriptions, raster.units[0]) == (tuple("abcde"), "m")
        assert np.array_equal(raster.read().transpose(1, 2, 0), values)


def test_empty_ground_takes_no_space_and_reads_as_nodata(tmp_path):
    grid = Grid(TRANSFORM, 100 * BLOCK, 100 * BLOCK, UTM)
    far = Window(99 * BLOCK, 99 * BLOCK, BLOCK, BLOCK)
    ones = np.ones((BLOCK, BLOCK), np.uint8)
    write_cog(tmp_path / "a.tif", grid, [far], lambda _: ones, Bands.of_classes(legend(0, 1)))
    assert (tmp_path / "a.tif").stat().st_size < 500_000
    with rasterio.open(tmp_path / "a.tif") as raster:
        assert (raster.read(1, window=far) == 1).all()
        assert (raster.read(1, window=Window(0, 0, 9, 9)) == 255).all()


def test_overviews_of_more_bands_than_opencv_takes(tmp_path):
    values = np.random.default_rng(0).integers(0, 255, (2, 514, 129), np.uint8)
    path = write(tmp_path / "a.tif", values, Bands("uint8", 255, ("band",) * 129))
    with rasterio.open(path, overview_level=0) as overview:
        assert np.array_equal(overview.read().transpose(1, 2, 0), values[::2, ::2])


@pytest.mark.parametrize("name", ["two\r\nlines", "a\ufffeb", "padded\0\0"])
def test_an_odd_class_name_spoils_no_tag(tmp_path, name):
    bands = Bands.of_classes([LandClass(0, name, "#102030")], "landcover")
    with rasterio.open(write(tmp_path / "a.tif", np.array([[0]]), bands)) as file:
        tags = file.tags()
    assert (tags["CLASS_0"], tags["LANDTRACE_TASK"]) == (name.rstrip("\0"), "landcover")
