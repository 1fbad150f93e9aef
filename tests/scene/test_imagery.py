import numpy as np
import pyproj
import pytest
from affine import Affine

from landtrace.errors import InputError
from landtrace.scene.bands import RGB, name_bands
from landtrace.scene.imagery import open_imagery, with_shared_range
from landtrace.scene.scene import Scene
from landtrace.scene.source import Declared
from tests.rasters import north_up, texture, write_raster

PICTURE = texture(150, 203)
OPAQUE = np.full((150, 203), 255, np.uint8)
WIDE = PICTURE.astype(np.uint16)


def working_pixels(path, declared=None, bands=RGB):
    scene = Scene(open_imagery(path, declared, bands, accepts_gray=True))
    sample = scene.read(scene.working_grid(0.3))
    return sample.inputs["image"], sample.valid


def encodings(size):
    """Values and options for the same picture at `size` metres, saved in many ways."""
    up = north_up(size)
    lon, lat, _ = pyproj.Geod(ellps="WGS84").fwd([15, 15], [45, 45], [90, 0], [size, size])
    return {
        "11 bits": (WIDE * 8, {}),
        "12 bits": (np.rint(WIDE * (4095 / 255)).astype(np.uint16), {}),
        "16 bits": (WIDE * 257, {}),
        "8 bits in 16": (WIDE, {}),
        "signed": (WIDE.astype(np.int16) * 16, {}),
        "32 bits": (WIDE.astype(np.uint32) * 257, {}),
        "reflectance": (PICTURE / np.float32(255), {}),
        "float bytes": (PICTURE.astype(np.float64), {}),
        "rgba": (np.dstack([PICTURE, OPAQUE]), {}),
        "rgba 16": (np.dstack([PICTURE, OPAQUE]).astype(np.uint16) * 257, {}),
        "rgb and nir": (np.dstack([PICTURE, texture(150, 203, 1, seed=5)]), {}),
        "tagged bgr": (PICTURE[..., ::-1], {"colours": ["blue", "green", "red"]}),
        "described bgr": (PICTURE[..., ::-1], {"descriptions": ["Blue", "Green", "Band 3 (Red)"]}),
        "words": (PICTURE[..., ::-1], {"descriptions": ["SR_blue", "Green-560", "ortho red 1"]}),
        "wavelengths": (PICTURE[..., ::-1], {"descriptions": ["480 nm", "0.55 um", "3 (660.5nm)"]}),
        "a place's name": (
            PICTURE,
            {"descriptions": ["green_bay_1", "green_bay_2", "green_bay_3"]},
        ),
        "untagged": (PICTURE, {"photometric": "minisblack", "interleave": "band"}),
        "jpeg 2000": (PICTURE, {"driver": "JP2OpenJPEG", "reversible": "YES", "quality": 100}),
        "png": (PICTURE, {"driver": "PNG"}),
        "envi": (PICTURE, {"driver": "ENVI"}),
        "feet": (PICTURE, {"crs": 2240, "transform": north_up(size / 0.3048, 2.2e6, 1.4e6)}),
        "mercator": (PICTURE, {"crs": 3857, "transform": north_up(size * 2, 1.6e6, 8.4e6)}),
        "degrees": (
            PICTURE,
            {"crs": 4326, "transform": Affine(lon[0] - 15, 0, 15, 0, 45 - lat[1], 45)},
        ),
        "south-up": (PICTURE[::-1], {"transform": up @ Affine(1, 0, 0, 0, -1, 150)}),
        "turned": (np.rot90(PICTURE), {"transform": up @ Affine(0, -1, 203, 1, 0, 0)}),
        "askew": (PICTURE, {"transform": up @ Affine.rotation(20)}),
    }


@pytest.mark.parametrize("size", [0.3, 0.24, 0.1, 0.5])
@pytest.mark.parametrize("name", encodings(1))
def test_one_picture_gives_the_same_pixels_however_it_is_saved(tmp_path, name, size):
    expected, _ = working_pixels(
        write_raster(tmp_path / "a.tif", PICTURE, transform=north_up(size))
    )
    values, options = encodings(size)[name]
    options = {"transform": north_up(size), "driver": "GTiff", **options}
    image, valid = working_pixels(
        write_raster(tmp_path / "côte d'azur #1 [b]?.dat", values, **options)
    )
    assert valid.all()
    assert np.abs(image.astype(int) - expected).max() <= 2


@pytest.mark.parametrize("gain", [1, 8, 16, 64, 257])
@pytest.mark.parametrize("dimming", [2, 5])
def test_a_dark_picture_is_as_dark_in_16_bits(tmp_path, gain, dimming):
    dark = WIDE // dimming
    image, _ = working_pixels(write_raster(tmp_path / "a.tif", dark * gain))
    assert np.array_equal(image, dark)


def test_raw_sensor_counts_are_stretched(tmp_path):
    counts = np.random.default_rng(0).lognormal(5.5, 0.6, (200, 200)).astype(np.uint16)
    image, _ = working_pixels(write_raster(tmp_path / "pan.tif", counts))
    assert 45 < np.median(image) < 130
    assert np.array_equal(image[..., 0], image[..., 2])


@pytest.mark.parametrize(
    ("dtype", "collar"), [("uint16", 65535), ("uint16", 0), ("float32", -9999)]
)
def test_an_undeclared_collar_does_not_set_the_range(tmp_path, dtype, collar):
    values = (WIDE * 8).astype(dtype)
    values[:90] = collar
    assert open_imagery(write_raster(tmp_path / "a.tif", values)).value_range == (0, 2047)


def test_a_small_island_of_data_sets_the_range(tmp_path):
    values = np.zeros((4096, 4096), np.uint16)
    values[3900:4050, 100:303] = WIDE[..., 0] * 16
    path = write_raster(tmp_path / "a.tif", values, nodata=0, tiled=True, compress="zstd")
    assert open_imagery(path).value_range == (0, 4095)


def test_a_declared_range_clips_at_both_ends(tmp_path):
    path = write_raster(tmp_path / "a.tif", np.array([[-1e9, 90, 100, 120, 200, 1e20]], np.float32))
    image, _ = working_pixels(path, Declared(value_range="100,200"))
    assert image[0, :, 0].tolist() == [0, 0, 0, 51, 255, 255]


def test_the_tiles_of_a_batch_share_one_range(tmp_path):
    tiles = {"bright": WIDE * 16, "dim": WIDE * 4 + 1, "bytes": PICTURE}
    paths = [write_raster(tmp_path / f"{name}.tif", tile, crs=None) for name, tile in tiles.items()]
    declared = with_shared_range(paths, Declared())
    ranges = [open_imagery(path, declared).value_range for path in paths]
    assert ranges == [(0, 4095), (0, 4095), (0, 255)]


HOLE = np.zeros((150, 203), bool)
HOLE[20:70, 100:] = HOLE[5, 5] = True


def holed(values, fill):
    return np.where(HOLE[..., None], np.array(fill, values.dtype), values)


FLOATS = PICTURE.astype(np.float32)
NODATA = {
    "zero": (holed(PICTURE, 0), {"nodata": 0}, None),
    "declared": (holed(PICTURE, 0), {}, 0),
    "65535": (holed(WIDE * 8, 65535), {"nodata": 65535}, None),
    "nan": (holed(FLOATS, np.nan), {"nodata": np.nan}, None),
    "undeclared nan": (holed(FLOATS, np.nan), {}, None),
    "infinite": (holed(FLOATS, -np.inf), {"nodata": -9999}, None),
    "rounded tag": (holed(FLOATS, np.finfo(np.float32).min), {"nodata": -3.40282e38}, None),
    "inexact": (holed(FLOATS.astype(float), np.float32(-9999.9)), {"nodata": -9999.9}, None),
    "mask": (PICTURE, {"mask": ~HOLE}, None),
    "alpha": (np.dstack([PICTURE, OPAQUE * ~HOLE]), {}, None),
    "untagged alpha": (np.dstack([WIDE, OPAQUE * ~HOLE]) * 257, {}, None),
    "alpha and nodata": (np.dstack([holed(PICTURE, 0), OPAQUE]), {"nodata": 0}, None),
}


@pytest.mark.parametrize("name", NODATA)
def test_nodata_however_it_is_declared(tmp_path, name):
    values, options, nodata = NODATA[name]
    path = write_raster(tmp_path / "a.tif", values, **options)
    scene = Scene(open_imagery(path, Declared(nodata=nodata)))
    assert np.array_equal(scene.valid(scene.grid), ~HOLE)
    image, valid = working_pixels(path, Declared(nodata=nodata))
    assert np.array_equal(valid, ~HOLE)
    assert np.abs(image.astype(int) - holed(PICTURE, 0)).max() <= 1
    assert np.array_equal(scene.valid(scene.grid), ~HOLE)


def test_a_shadow_with_one_band_at_nodata_is_no_hole(tmp_path):
    path = write_raster(tmp_path / "a.tif", PICTURE * np.array([0, 1, 1], np.uint8), nodata=0)
    assert working_pixels(path)[1].all()
    assert working_pixels(path, bands=["red"])[1].all()


def test_a_continuous_alpha_is_near_infrared(tmp_path):
    nir = texture(150, 203, 1, seed=5) * ~HOLE[..., None]
    path = write_raster(tmp_path / "a.tif", np.dstack([PICTURE, nir]))
    image, valid = working_pixels(path, bands=["nir", "red", "green"])
    assert valid.all()
    assert np.array_equal(image, np.dstack([nir, PICTURE[..., :2]]))


@pytest.mark.parametrize(
    ("colours", "descriptions", "names"),
    [
        ("gray", ["Layer_1"], "pan"),
        ("gray alpha", [None] * 2, "pan alpha"),
        ("gray undefined", [None] * 2, "band1 band2"),
        ("gray undefined undefined", ["Band_1", "Band_2", "Band_3"], "red green blue"),
        ("gray undefined undefined", ["ortho"] * 3, "red green blue"),
        ("red green blue", ["Near Infrared", "R", "G"], "nir red green"),
        ("red green blue", ["NIR", None, None], "nir band2 band3"),
        ("blue green red undefined", [None] * 4, "blue green red nir"),
        ("red green blue alpha", [None, None, None, "NIR"], "red green blue nir"),
        ("red green blue undefined alpha", [None] * 5, "red green blue nir alpha"),
        (
            "gray" + " undefined" * 4,
            ["B2 blue", "green", "red", "SWIR1", None],
            "blue green red swir1 band5",
        ),
    ],
)
def test_band_names(colours, descriptions, names):
    assert name_bands(tuple(colours.split()), tuple(descriptions)) == tuple(names.split())


@pytest.mark.parametrize("fourth", ["Near Infra-Red", "Infra Red", "Excess Green"])
def test_a_colour_in_the_fourth_bands_name_spoils_no_other(tmp_path, fourth):
    names = ["Blue", "Green", "Red", fourth]
    path = write_raster(tmp_path / "a.tif", texture(64, bands=4), descriptions=names)
    assert open_imagery(path).file_bands[:3] == ("blue", "green", "red")


def test_the_wavelengths_in_a_header_name_the_bands(tmp_path):
    path = write_raster(tmp_path / "a.dat", texture(64, bands=4), driver="ENVI")
    with (tmp_path / "a.hdr").open("a") as header:
        header.write("wavelength = {0.56, 0.65, 0.73, 0.86}\n")
    assert open_imagery(path).file_bands == ("green", "red", "rededge", "nir")


@pytest.mark.parametrize(
    ("groups", "options", "names"),
    [
        ("B G R N", {}, "blue green red nir"),
        ("B G R N", {"photometric": "rgb"}, "red green blue nir"),
        ("C B G Y R RE N N2", {}, "red green blue nir"),
    ],
)
def test_a_satellites_imd_names_untagged_bands(tmp_path, groups, options, names):
    path = write_raster(tmp_path / "a.tif", texture(64, bands=4).astype(np.uint16), **options)
    group = "BEGIN_GROUP = BAND_{0}\n\tabsCalFactor = 0.01;\nEND_GROUP = BAND_{0}\n"
    (tmp_path / "a.IMD").write_text("".join(map(group.format, groups.split())) + "END;\n")
    assert open_imagery(path).file_bands == tuple(names.split())


@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
def test_grey_in_which_zero_is_white_is_not_read_as_a_negative(tmp_path, scale):
    negative = ~PICTURE[..., 0] * scale
    image, _ = working_pixels(write_raster(tmp_path / "a.tif", negative, photometric="miniswhite"))
    assert np.array_equal(image[..., 1], PICTURE[..., 0])


@pytest.mark.parametrize(
    ("values", "options"),
    [(FLOATS[..., 0] * 0.37 + 100, {}), (WIDE[..., 0], {"units": "metre"})],
)
def test_heights_do_not_pass_for_a_grey_photograph(tmp_path, values, options):
    path = write_raster(tmp_path / "a.tif", values, **options)
    with pytest.raises(InputError, match="looks like heights"):
        working_pixels(path)
    assert working_pixels(path, Declared(bands="pan"))[1].all()


@pytest.mark.parametrize("divisor", [1, 255])
def test_a_grey_photograph_may_be_float(tmp_path, divisor):
    image, _ = working_pixels(write_raster(tmp_path / "a.tif", FLOATS[..., 0] / divisor))
    assert np.array_equal(image[..., 1], PICTURE[..., 0])


def test_overruled_options_are_reported_once(tmp_path, capsys):
    for name in ("a.tif", "b.tif"):
        open_imagery(
            write_raster(tmp_path / name, PICTURE), Declared(pixel_size=1, crs="EPSG:3857")
        )
    said = capsys.readouterr().err
    assert said.count("--pixel-size") == said.count("--input-crs") == 1


def test_declared_bands_replace_the_tags(tmp_path):
    path = write_raster(tmp_path / "a.tif", np.dstack([PICTURE, OPAQUE]))
    imagery = open_imagery(path, Declared(bands="NIR, r,G"), ["green", "nir"])
    assert imagery.file_bands == ("nir", "red", "green", "alpha")
    assert np.array_equal(imagery.read(imagery.grid).values, PICTURE[..., [2, 0]])


@pytest.mark.parametrize(
    ("values", "options", "declared", "bands", "message"),
    [
        (PICTURE, {}, {}, ["nir", "red"], "has no nir band"),
        (np.dstack([PICTURE, OPAQUE]), {}, {}, ["nir"], "has no nir band"),
        (OPAQUE, {}, {}, RGB, "has no red or green or blue band"),
        (PICTURE, {}, {"bands": "red,green"}, None, "has 3 bands"),
        (PICTURE, {}, {"bands": "red,red,blue"}, None, "once"),
        (PICTURE, {}, {"value_range": "9,1"}, None, "black and white"),
        (PICTURE, {}, {"pixel_size": -1}, None, "--pixel-size"),
        (OPAQUE, {"colormap": {255: (9, 0, 0, 255)}}, {}, None, "map of classes"),
        (OPAQUE.astype(np.complex64), {}, {}, None, "complex"),
    ],
)
def test_refusals_name_the_cause(tmp_path, values, options, declared, bands, message):
    path = write_raster(tmp_path / "a.tif", values, **options)
    with pytest.raises(InputError, match=message):
        open_imagery(path, Declared(**declared), bands)


@pytest.mark.parametrize(
    ("name", "outcome"),
    [
        ("cogeo.tif", 0.4723),
        ("201404_13SED190110_201404_0x1500m_CL_1_mask.tif", 0.15),
        ("RGBA.uint16.tif", "too coarse"),
        ("all-nodata.tif", "too coarse"),
        ("erdas_spnad83.tif", "pixels are 12.19 m"),
        ("cog_gcps_ovr.tif", "ground control points"),
        ("white-gemini-iv.vrt", "too coarse"),
        ("389225main_sw_1965_1024.jpg", "--pixel-size"),
        ("inverted_lat.tif", "too coarse"),
        ("na.tif", "too coarse"),
        ("float_raster_with_nodata.tif", "too coarse"),
        ("lc.tif", "palette"),
    ],
)
def test_odd_files_are_read_or_refused(shared_data, name, outcome):
    path = shared_data / "odd" / name
    if isinstance(outcome, str):
        with pytest.raises(InputError, match=f"{name}.*{outcome}"):
            working_pixels(path)
    else:
        assert open_imagery(path).grid.resolution == pytest.approx(outcome, abs=1e-3)
        assert working_pixels(path)[1].mean() > 0.9


@pytest.mark.parametrize(
    ("name", "bands", "share"),
    [
        ("RGBA.uint16.tif", ("blue", "green", "red"), 0.48),
        ("all-nodata.tif", ("blue", "green", "red", "nir"), 0),
        ("na.tif", ("pan",), 0.99),
        ("float_raster_with_nodata.tif", ("pan",), 0.63),
    ],
)
def test_odd_files_have_the_right_bands_and_holes(shared_data, name, bands, share):
    imagery = open_imagery(shared_data / "odd" / name)
    assert imagery.bands == bands
    assert imagery.read(imagery.grid).valid.mean() == pytest.approx(share, abs=0.01)
