"""Whole jobs with the bundled model, on one real picture saved in many ways and on odd files."""

import json
import shutil

import numpy as np
import pyogrio
import pytest
import rasterio
from affine import Affine
from pyproj import Geod, Transformer
from rasterio.enums import Resampling

import landtrace
from landtrace.cli.app import run
from landtrace.jobs.demo import IMAGE, SAMPLE
from tests.rasters import NORTH, TRANSFORM, WEST, north_up, write_raster

SIZE = 384
LON, LAT = Transformer.from_crs(32633, 4326, always_xy=True).transform(WEST, NORTH)


def in_units_of(crs):
    """Placing in another CRS, with pixels of 0.3 m on the ground, by an independent reckoning."""
    lon, lat = (-74.0, 40.7) if crs == "EPSG:2263" else (LON, LAT)
    to_crs, earth = Transformer.from_crs(4326, crs, always_xy=True).transform, Geod(ellps="WGS84")
    west, north = to_crs(lon, lat)
    east, _ = to_crs(*earth.fwd(lon, lat, 90, 0.3)[:2])
    _, south = to_crs(*earth.fwd(lon, lat, 180, 0.3)[:2])
    return {"crs": crs, "transform": Affine(east - west, 0, west, 0, south - north, north)}


def bits(count):
    return lambda rgb: np.rint(rgb * ((2**count - 1) / 255)).astype("uint16")


def with_band(value):
    return lambda rgb: np.dstack([rgb, np.full(rgb.shape[:2], value, "uint8")])


def same(values):
    return values


def flipped(values):
    return values[::-1]


def transposed(values):
    return values.swapaxes(0, 1)


# name: how the values change, and how they are saved
ENCODINGS = {
    "11 bits.tif": (bits(11), {}),
    "12 bits.tif": (bits(12), {}),
    "16 bits.tif": (bits(16), {}),
    "float to 1.tif": (lambda rgb: rgb.astype("float32") / 255, {}),
    "float to 255.tif": (lambda rgb: rgb.astype("float64"), {}),
    "rgba.tif": (with_band(255), {"colours": ("red", "green", "blue", "alpha")}),
    "rgb and nir.tif": (lambda rgb: np.dstack([rgb, rgb[..., 1] // 2]), {}),
    "bgr.tif": (lambda rgb: rgb[..., ::-1], {"colours": ("blue", "green", "red")}),
    "lossless.jp2": (same, {"driver": "JP2OpenJPEG", "quality": 100, "reversible": True}),
    "with a sidecar.png": (same, {"driver": "PNG"}),
    "feet.tif": (same, in_units_of("EPSG:2263")),
    "degrees.tif": (same, in_units_of("EPSG:4326")),
    "web mercator.tif": (same, in_units_of("EPSG:3857")),
    "south up.tif": (flipped, {"transform": TRANSFORM @ Affine(1, 0, 0, 0, -1, SIZE)}),
    "transposed.tif": (transposed, {"transform": TRANSFORM @ Affine(0, 1, 0, 1, 0, 0)}),
    "rotated.tif": (same, {"transform": TRANSFORM @ Affine.rotation(25)}),
    "Zürich [été] l'île #1 & 100%.TIFF": (same, {"driver": "GTiff"}),
}


@pytest.fixture(scope="module")
def rgb():
    with rasterio.open(SAMPLE / IMAGE) as sample:
        window = (600, 600 + 2 * SIZE), (600, 600 + 2 * SIZE)
        shrunk = sample.read(
            window=window, out_shape=(3, SIZE, SIZE), resampling=Resampling.average
        )
    return np.maximum(shrunk.transpose(1, 2, 0), 1)


@pytest.fixture(scope="module")
def plain(rgb, tmp_path_factory):
    """The result, and its mask, for the picture in 8 bits and metres."""
    folder = tmp_path_factory.mktemp("plain")
    result = landtrace.buildings(write_raster(folder / "plain.tif", rgb), folder / "out")
    assert result.count >= 5
    return result, read(result.raster)


def read(path):
    with rasterio.open(path) as raster:
        return raster.read(1)


def iou(one, other):
    return ((one == 1) & (other == 1)).sum() / ((one == 1) | (other == 1)).sum()


def command(capsys, *arguments):
    status = run([*map(str, arguments), "--quiet", "--json"])
    out, err = capsys.readouterr()
    return status, json.loads(out) if status == 0 else err


@pytest.mark.parametrize("name", ENCODINGS)
def test_one_picture_gives_one_answer(name, rgb, plain, tmp_path):
    encode, saving = ENCODINGS[name]
    path = write_raster(tmp_path / name, encode(rgb), **saving)
    result = landtrace.buildings(path, tmp_path / "out")
    expected, mask = plain
    assert (
        iou(read(result.raster), encode(mask) if encode in (flipped, transposed) else mask) >= 0.95
    )
    assert result.area_m2 == pytest.approx(expected.area_m2, rel=0.03)
    with rasterio.open(path) as source, rasterio.open(result.raster) as output:
        assert (output.crs, output.shape) == (source.crs, source.shape)
        assert output.transform.almost_equals(source.transform, 1e-9)


HOLE = np.zeros((SIZE, SIZE), bool)
HOLE[:101, :203] = True


def holed(values, fill):
    return np.where(HOLE[..., None], np.array(fill, values.dtype), values)


@pytest.mark.parametrize(
    ("encode", "saving", "options"),
    [
        (lambda rgb: holed(rgb, 0), {"nodata": 0}, {}),
        (lambda rgb: holed(rgb, 0), {}, {"nodata": 0}),
        (lambda rgb: holed(bits(12)(rgb), 65535), {"nodata": 65535}, {}),
        (lambda rgb: holed(rgb.astype("float32"), np.nan), {}, {}),
        (lambda rgb: holed(rgb.astype("float32"), -3.4e38), {"nodata": -3.4e38}, {}),
        (lambda rgb: holed(with_band(255)(rgb), 0), {}, {}),
        (same, {"mask": ~HOLE}, {}),
    ],
    ids=["zero", "option", "65535", "nan", "huge float", "alpha", "mask"],
)
def test_nodata_in_is_nodata_out(encode, saving, options, rgb, plain, tmp_path):
    path = write_raster(tmp_path / "in.tif", encode(rgb), **saving)
    mask = read(landtrace.buildings(path, tmp_path / "out.tif", **options).raster)
    assert np.array_equal(mask == 255, HOLE)
    assert iou(mask[200:], plain[1][200:]) >= 0.95


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson", ".fgb", ".shp"])
def test_no_buildings_gives_a_valid_empty_layer(suffix, tmp_path):
    path = write_raster(tmp_path / "in.tif", np.zeros((64, 64, 3), "uint8"), nodata=0)
    result = landtrace.buildings(path, tmp_path / f"out{suffix}")
    assert (
        result.count == pyogrio.read_info(result.vector, force_feature_count=True)["features"] == 0
    )


@pytest.mark.parametrize(
    ("image", "output", "words"),
    [
        ("truncated.tif", "out", "truncated.tif"),
        ("text.tif", "out.gpkg", "text.tif"),
        ("missing.tif", "out.tif", "missing.tif does not exist"),
        ("coarse.tif", "out.gpkg", "too coarse"),
        ("good.tif", "good.tif", "never overwritten"),
        ("good.tif", "text.tif/out.gpkg", "text.tif"),
        ("good.tif", "out.png", ".png"),
    ],
)
def test_a_refusal_is_one_message_and_leaves_nothing(image, output, words, rgb, tmp_path, capsys):
    whole = write_raster(tmp_path / "good.tif", rgb, tiled=True).read_bytes()
    (tmp_path / "truncated.tif").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "text.tif").write_text("not a picture")
    write_raster(tmp_path / "coarse.tif", rgb, transform=north_up(10))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, message = command(
        capsys, "buildings", tmp_path / image, "-o", tmp_path / output, "--overwrite"
    )
    assert status == 2 and words in message and message.count("\n") == 1
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("389225main_sw_1965_1024.jpg", "--pixel-size"),
        ("RGBA.uint16.tif", "too coarse"),
        ("all-nodata.tif", "too coarse"),
        ("cog_gcps_ovr.tif", "gdalwarp"),
        ("erdas_spnad83.tif", "too coarse"),
        ("float_raster_with_nodata.tif", "too coarse"),
        ("inverted_lat.tif", "too coarse"),
        ("lc.tif", "palette"),
        ("na.tif", "too coarse"),
        ("white-gemini-iv.vrt", "too coarse"),
    ],
)
def test_odd_files_that_are_refused(name, words, shared_data, tmp_path, capsys):
    status, message = command(capsys, "buildings", shared_data / "odd" / name, "-o", tmp_path / "o")
    assert status == 2 and name in message and words in message
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("cogeo.tif", []),
        ("201404_13SED190110_201404_0x1500m_CL_1_mask.tif", []),
        ("389225main_sw_1965_1024.jpg", ["--pixel-size", "0.3"]),
    ],
)
def test_odd_files_that_are_mapped(name, options, shared_data, tmp_path, capsys):
    path = shared_data / "odd" / name
    status, result = command(capsys, "buildings", path, "-o", tmp_path / "out", *options)
    assert status == 0
    with rasterio.open(path) as source, rasterio.open(result["raster"]) as output:
        assert (output.crs, output.transform) == (source.crs, source.transform)
        assert np.array_equal(output.read(1) <= 1, source.dataset_mask() > 0)
        assert output.compression.name != "jpeg"


def test_inspect_reads_every_odd_file(shared_data, capsys):
    status, result = command(capsys, "inspect", *sorted((shared_data / "odd").iterdir()))
    found = {each["path"].rpartition("/")[2]: each for each in result["findings"]}
    assert status == 0 and len(found) == 12
    assert found["cogeo.tif"]["facts"]["pixel_size_m"] == pytest.approx(0.472, abs=0.002)
    assert found["RGBA.uint16.tif"]["facts"]["bands"] == ["blue", "green", "red", "alpha"]
    assert found["erdas_spnad83.tif"]["facts"]["pixel_size_m"] == pytest.approx(12.19, abs=0.01)
    assert [each["code"] for each in found["lc.tif"]["facts"]["classes"]][1:4] == [11, 21, 22]


def test_the_jobs_agree_with_each_other_on_an_unchanged_town(plain, tmp_path, capsys):
    result, _ = plain
    image = shutil.copy(result.output.parent / "plain.tif", tmp_path / "later.tif")
    assert command(capsys, "change", image, image, "-o", tmp_path / "change")[0] == 0
    assert not read(tmp_path / "change" / "change.tif").any()
    assert command(capsys, "update", result.vector, image, "-o", tmp_path / "update")[0] == 0
    statuses = pyogrio.read_arrow(tmp_path / "update" / "update.gpkg")[1]["status"].to_pylist()
    assert len(statuses) == result.count and statuses.count("unchanged") >= 0.9 * result.count
