import pickle
import shutil
import zipfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyproj
import pytest
import rasterio
import rasterio.shutil
from affine import Affine
from rasterio.control import GroundControlPoint
from rasterio.windows import Window

from landtrace.errors import InputError
from landtrace.scene import sheet
from landtrace.scene.cache import Piece, PieceCache, piece_cache
from landtrace.scene.handles import with_dataset
from landtrace.scene.layer import occupied
from landtrace.scene.source import Declared, open_raster, release_files
from tests.rasters import CRS, TRANSFORM, north_up, texture, write_raster

TILED = {"tiled": True, "blockxsize": 256, "blockysize": 256}


@pytest.fixture
def decoded(monkeypatch):
    """Counts how many pixels are decoded, by reduction, starting from an empty cache."""
    counts, decode = Counter(), sheet.decode

    def counting(dataset, header, channels, window, reduction):
        counts[reduction] += window.width * window.height
        return decode(dataset, header, channels, window, reduction)

    monkeypatch.setattr(sheet, "decode", counting)
    release_files()
    yield counts
    release_files()


def vrt(path, size, sources=()):
    placed = "".join(
        f'<SimpleSource><SourceFilename relativeToVRT="1">{name}</SourceFilename>'
        '<SrcRect xOff="0" yOff="0" xSize="64" ySize="64"/>'
        f'<DstRect xOff="{at}" yOff="{at}" xSize="64" ySize="64"/></SimpleSource>'
        for name, at in sources
    )
    path.write_text(
        f'<VRTDataset rasterXSize="{size}" rasterYSize="{size}"><SRS>{CRS}</SRS>'
        "<GeoTransform>500000, 0.3, 0, 5000000, 0, -0.3</GeoTransform>"
        f'<VRTRasterBand dataType="Byte" band="1">{placed}</VRTRasterBand></VRTDataset>'
    )
    return path


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("striped.tif", {"compress": "deflate", "zlevel": 1}),
        ("odd-strips.tif", {"compress": "packbits", "blockysize": 100}),
        ("one-strip.tif", {"compress": "packbits", "blockysize": 1100}),
        ("sequential.png", {"zlevel": 1}),
        ("tiles.jp2", {"reversible": "YES", "quality": 100}),
    ],
)
def test_dear_files_are_decoded_once_with_a_small_cache(tmp_path, decoded, name, options):
    values = np.tile(texture(275, 775, bands=1) // 64, (4, 4, 1))
    layer = open_raster(write_raster(tmp_path / name, values, **options))
    piece_cache().memory_bytes = 2**20
    blocks = list(layer.grid.blocks(500))
    patches = [layer.read(layer.grid.window(block).padded(20)) for block in blocks]
    for block, patch in zip(blocks, patches, strict=True):
        assert np.array_equal(patch.values[20:-20, 20:-20], values[block.toslices()])
    assert decoded == {1: 1100 * 3100}


def test_strips_behind_a_vrt_are_decoded_in_whole_rows(tmp_path):
    values = texture(40, 3000, bands=1)
    path = write_raster(tmp_path / "a.tif", values, compress="lzw")
    rasterio.shutil.copy(path, tmp_path / "a.vrt", driver="VRT")
    layer = open_raster(tmp_path / "a.vrt")
    assert layer.sheets[0].header.storage.striped
    assert np.array_equal(layer.read(layer.grid).values, values)


def test_threads_share_what_they_decode(tmp_path, decoded):
    values = texture(1300, 1500, bands=1)
    layer = open_raster(write_raster(tmp_path / "a.tif", values, **TILED))
    with ThreadPoolExecutor(6) as threads:
        for patch in threads.map(layer.read, [layer.grid] * 12):
            assert np.array_equal(patch.values, values)
    assert decoded == {1: 1300 * 1500}


def test_the_tiles_between_rows_of_blocks_outlive_those_inside(tmp_path, decoded):
    path = write_raster(tmp_path / "a.tif", np.ones((4224, 8320), np.uint8), **TILED)
    layer = open_raster(path)
    piece_cache().memory_bytes = 10 * 2**20  # Under one row of blocks
    for row in (0, 2048):
        for column in range(0, 8192, 2048):
            layer.read(layer.grid.window(Window(column, row, 2176, 2176)))
    assert decoded == {1: 4224 * 8320}


def test_holes_are_remembered_after_their_pixels_are_gone(tmp_path, decoded):
    values = texture(700, 1100, bands=1) // 100
    layer = open_raster(write_raster(tmp_path / "a.tif", values, nodata=0, **TILED))
    piece_cache().memory_bytes = 0
    layer.read(layer.grid)
    assert np.array_equal(layer.read_valid(layer.grid), values[..., 0] > 0)
    assert decoded == {1: 700 * 1100}


def test_the_cache_on_disk_is_bounded_and_never_gives_the_wrong_piece():
    cache = PieceCache(memory_bytes=0, disk_bytes=20_000)
    sizes = np.random.default_rng(0).integers(1, 5000, 200)
    for number, size in enumerate(sizes):
        cache.put(number, Piece(np.full(size, number, np.uint8), None, dear=True))
        kept = {old: piece for old in range(number + 1) if (piece := cache.get(old))}
        assert number in kept
        assert sum(sizes[old] for old in kept) <= 20_000
        assert all((piece.values == old).all() for old, piece in kept.items())


@pytest.mark.parametrize("options", [{"driver": "COG"}, {"compress": "jpeg", **TILED}])
def test_fine_imagery_is_read_from_overviews(tmp_path, decoded, options):
    values = np.kron(texture(201, 150), np.ones((6, 6, 1), np.uint8))[:-1, :-3]
    layer = open_raster(write_raster(tmp_path / "a.tif", values, **options))
    patch = layer.read(layer.grid.scaled(6))
    assert set(decoded) == {2}
    assert patch.valid.all()
    assert np.abs(patch.values.astype(int) - values[::6, ::6]).mean() < 3


def test_a_vrt_of_sheets_far_apart_costs_only_its_sheets(tmp_path, decoded):
    values = texture(64, bands=1)
    source = write_raster(tmp_path / "a.tif", values)
    layer = open_raster(vrt(tmp_path / "far.vrt", 400_064, [("a.tif", 0), ("a.tif", 400_000)]))
    assert len(occupied(layer, layer.grid, 1024)) == 2
    patch = layer.read(layer.grid.window(Window(399_990, 399_990, 74, 74)))
    assert np.array_equal(patch.values[10:, 10:], values)
    assert patch.valid.sum() == 64 * 64
    assert layer.read(layer.grid.scaled(512)).valid.sum() == 2
    assert sum(decoded.values()) < 10**6
    assert str(source) in layer.paths


def test_a_sparse_geotiff_costs_only_its_blocks(tmp_path):
    size = {"width": 40_000, "height": 40_000, "count": 1, "dtype": "uint8", "nodata": 255}
    place = {"crs": CRS, "transform": TRANSFORM}
    with rasterio.open(tmp_path / "a.tif", "w", sparse_ok=True, **size, **place, **TILED) as file:
        file.write(np.ones((1, 10, 10), np.uint8), window=Window(30_000, 100, 10, 10))
    layer = open_raster(tmp_path / "a.tif")
    assert occupied(layer, layer.grid, 1024) == [Window(29_696, 0, 1024, 1024)]
    assert layer.read(layer.grid.scaled(10)).valid.sum() == 1


def test_a_vrt_that_claims_too_much_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"huge.vrt spans 10,000,000 x 10,000,000 .* limit"):
        open_raster(vrt(tmp_path / "huge.vrt", 10**7))


def test_a_vrt_with_a_missing_source_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"a.vrt .*gone.tif"):
        layer = open_raster(vrt(tmp_path / "a.vrt", 64, [("gone.tif", 0)]))
        layer.read(layer.grid)


@pytest.mark.parametrize("kept", [0, 0.0005, 0.5, 0.97])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.tif", {}),
        ("a.tif", {"compress": "jpeg", **TILED}),
        ("a.tif", {"driver": "COG"}),
        ("a.tif", {"driver": "COG", "compress": "jpeg"}),
        ("a.tif", {"compress": "deflate", "mask": texture(300, bands=1)[..., 0] > 99}),
        ("a.jpg", {}),
        ("a.png", {}),
        ("a.jp2", {}),
        ("a.img", {"driver": "HFA"}),
        ("a.bsq", {"driver": "ENVI"}),
    ],
)
def test_a_truncated_file_is_refused(tmp_path, name, options, kept):
    path = write_raster(tmp_path / name, texture(300), **options)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(InputError, match=rf"{name} is .*(truncated|damaged)"):
        layer = open_raster(path)
        layer.read(layer.grid)


def test_a_missing_file_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"gone.tif does not exist"):
        open_raster(tmp_path / "gone.tif")


def test_a_changed_file_is_read_afresh_under_a_new_fingerprint(tmp_path):
    first = open_raster(write_raster(tmp_path / "a.tif", np.full((600, 600), 1, np.uint8)))
    first.read(first.grid)
    assert open_raster(tmp_path / "a.tif").fingerprint == first.fingerprint
    assert open_raster(tmp_path / "a.tif", Declared(nodata=1)).fingerprint != first.fingerprint
    second = open_raster(write_raster(tmp_path / "a.tif", np.full((600, 600), 2, np.uint8)))
    assert second.fingerprint != first.fingerprint
    assert (second.read(second.grid).values == 2).all()


def test_the_fingerprint_follows_a_nested_vrt_s_source_and_an_archive(tmp_path):
    nested = vrt(tmp_path / "outer.vrt", 64, [("inner.vrt", 0)])
    vrt(tmp_path / "inner.vrt", 64, [("a.tif", 0)])
    values, found = np.ones((2000, 2000), np.uint8), set()
    for corner in (1, 2):
        values[0, 0] = corner
        write_raster(tmp_path / "a.tif", values)
        with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
            archive.write(tmp_path / "a.tif", "a.tif")
        found |= {open_raster(p).fingerprint for p in (nested, f"/vsizip/{tmp_path}/a.zip/a.tif")}
    assert len(found) == 4
    assert str(tmp_path / "a.tif") in open_raster(nested).paths


def test_a_pickled_layer_reads_from_another_folder(tmp_path, monkeypatch):
    write_raster(tmp_path / "a.tif", texture(64))
    monkeypatch.chdir(tmp_path)
    packed = pickle.dumps(open_raster("a.tif"))
    monkeypatch.chdir(tmp_path.parent)
    layer = pickle.loads(packed)
    assert np.array_equal(layer.read(layer.grid).values, texture(64))


def test_a_palette_is_never_averaged(tmp_path):
    codes = np.where(texture(64, bands=1) > 128, 90, 11).astype(np.uint8)
    colours = {11: (0, 0, 255, 255), 90: (0, 255, 0, 255)}
    layer = open_raster(write_raster(tmp_path / "a.tif", codes, colormap=colours))
    assert np.unique(layer.read(layer.grid.scaled(4)).values).tolist() == [11, 90]
    assert layer.colormap[90] == colours[90]


@pytest.mark.parametrize("error", [0, 9])
def test_control_points_place_a_file_only_if_a_transform_fits(tmp_path, error):
    corners = [(0, 0), (64, 0), (0, 64), (64, 64)]
    points = [GroundControlPoint(y, x, *(TRANSFORM @ (x, y))) for x, y in corners]
    points[3].x += error
    path = write_raster(tmp_path / "a.tif", texture(64), transform=None, gcps=points)
    if error:
        with pytest.raises(InputError, match="gdalwarp"):
            open_raster(path)
        assert not open_raster(path, Declared(pixel_size=0.3)).grid.georeferenced
    else:
        assert open_raster(path).grid.transform.almost_equals(TRANSFORM)


@pytest.mark.parametrize("crs", [None, "EPSG:4326", 'LOCAL_CS["unnamed",UNIT["metre",1]]'])
def test_a_declared_crs_mends_a_missing_or_impossible_one(tmp_path, crs):
    path = write_raster(tmp_path / "a.tif", texture(64), crs=crs, transform=north_up())
    assert open_raster(path, Declared(crs=CRS)).grid.crs == CRS


def test_a_declared_crs_leaves_a_sound_one(tmp_path):
    path = write_raster(tmp_path / "a.tif", texture(64))
    assert open_raster(path, Declared(crs="EPSG:3857", pixel_size=9)).grid == open_raster(path).grid


def test_a_crs_with_no_transform_places_nothing(tmp_path):
    path = write_raster(tmp_path / "a.tif", texture(64), transform=Affine.identity())
    assert not open_raster(path).grid.georeferenced


def test_metres_tagged_as_degrees_are_refused(tmp_path):
    with pytest.raises(InputError, match="--input-crs"):
        open_raster(write_raster(tmp_path / "a.tif", texture(64), crs="EPSG:4326"))


@pytest.mark.parametrize(("image", "others"), [("Ortho.tif", 0), ("ortho.tif", 1001)])
def test_a_world_file_is_found_in_another_case_or_a_crowded_folder(tmp_path, image, others):
    for number in range(others):
        (tmp_path / f"{number}.txt").touch()
    path = write_raster(tmp_path / image, texture(64), transform=None, crs=None)
    (tmp_path / "ortho.tfw").write_text("0.5\n0\n0\n-0.5\n500000.25\n4999999.75\n")
    grid = open_raster(path, Declared(crs="EPSG:32633")).grid
    assert grid.transform[:6] == (0.5, 0, 500000, 0, -0.5, 5000000)


def with_world_file(path, prj):
    write_raster(path, texture(64), transform=None, crs=None)
    path.with_suffix(".wld").write_text("0.5\n0\n0\n-0.5\n500000.25\n4999999.75\n")
    path.with_suffix(".prj").write_text(prj, "utf-8-sig")
    return path


@pytest.mark.parametrize("name", ["ortho.tif", "ortho.2024.jpg", "ortho.png"])
@pytest.mark.parametrize("code", [32633, 3857, 2240])
def test_a_prj_gives_the_crs_of_a_world_file(tmp_path, name, code):
    path = with_world_file(tmp_path / name, pyproj.CRS(code).to_wkt("WKT1_ESRI"))
    raster = open_raster(tmp_path)
    assert raster.grid.crs.to_epsg() == code
    assert str(path.with_suffix(".prj")) in raster.paths
    assert open_raster(path, Declared(crs=32634)).grid.crs.to_epsg() == code
    assert open_raster(path, Declared(pixel_size=0.5)).grid.crs is None


def test_a_prj_is_found_in_the_case_of_the_world_file(tmp_path):
    path = with_world_file(tmp_path / "ortho.tif", pyproj.CRS(32633).to_wkt())
    assert open_raster(path.rename(tmp_path / "Ortho.tif")).grid.crs.to_epsg() == 32633


def test_a_prj_that_is_a_shapefiles_or_not_wkt_is_not_taken(tmp_path):
    assert open_raster(with_world_file(tmp_path / "a.tif", "Projection UTM\n")).grid.crs is None
    (tmp_path / "b.shp").touch()
    path = with_world_file(tmp_path / "b.tif", pyproj.CRS(32633).to_wkt())
    assert open_raster(path).grid.crs is None


def test_a_folder_that_was_crowded_in_one_job_is_judged_anew_in_the_next(tmp_path):
    others = [tmp_path / f"{number}.txt" for number in range(1001)]
    for other in others:
        other.touch()
    open_raster(write_raster(tmp_path / "first.tif", texture(64)))
    release_files()
    for other in others:
        other.unlink()
    path = write_raster(tmp_path / "Ortho.tif", texture(64), transform=None, crs=None)
    (tmp_path / "ortho.tfw").write_text("0.5\n0\n0\n-0.5\n500000.25\n4999999.75\n")
    assert open_raster(path, Declared(crs="EPSG:32633")).grid.transform.a == 0.5


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_is_not_called_damaged(tmp_path, kind):
    write_raster(tmp_path / "a.tif", texture(32, 32))
    archive = shutil.make_archive(tmp_path / "sheets", kind, tmp_path, "a.tif")
    with pytest.raises(InputError, match=r"is an archive\. Unpack it"):
        open_raster(archive)


def test_a_damaged_vrt_within_a_vrt_stops_only_reads_of_its_ground(tmp_path):
    write_raster(tmp_path / "a.tif", np.full((64, 64), 7, np.uint8))
    (tmp_path / "far.vrt").write_text("<VRTDa")
    raster = open_raster(vrt(tmp_path / "all.vrt", 9000, [("a.tif", 0), ("far.vrt", 8000)]))
    assert (raster.read(raster.grid.window(Window(0, 0, 64, 64))).values == 7).all()
    with pytest.raises(InputError):
        raster.read(raster.grid.window(Window(8000, 8000, 64, 64)))


def test_failed_vrts_do_not_pile_up_and_none_is_read_as_zeros(tmp_path):
    write_raster(tmp_path / "a.tif", texture(64))
    other = open_raster(vrt(tmp_path / "other.vrt", 9000, [("a.tif", 0)]))
    other.read(other.grid.window(Window(0, 0, 64, 64)))  # Open, it keeps GDAL's memory alive.
    path, opened = vrt(tmp_path / "a.vrt", 64, [("missing.tif", 0)]), []
    size = '<SourceProperties RasterXSize="64" RasterYSize="64" DataType="Byte"/>'
    path.write_text(path.read_text().replace("<SrcRect", size + "<SrcRect"))
    for _ in range(400):
        with pytest.raises(InputError, match="missing"):
            with_dataset(str(path), lambda dataset: opened.append(dataset) or dataset.read(1))
    assert sum(not dataset.closed for dataset in opened) == 100
