import numpy as np
import pytest

from landtrace.scene.imagery import open_imagery, with_shared_range
from landtrace.scene.source import Declared
from landtrace.scene.tone import Tone
from tests.rasters import raw_counts, texture, write_raster

PICTURE = texture(200)
BALANCED = Declared(balanced=True)


def pixels(path, declared=None):
    imagery = open_imagery(path, declared)
    return imagery.read(imagery.grid).values.astype(int)


@pytest.mark.parametrize("dtype", ["uint16", "int16", "uint32", "int64", "float32", "float64"])
@pytest.mark.parametrize("gamma", [1, 0.45])
@pytest.mark.parametrize("seed", range(3))
def test_any_type_follows_the_curve_and_clips_at_both_ends(dtype, gamma, seed):
    random = np.random.default_rng(seed)
    ranges = np.sort(random.uniform(0, 3000, (3, 2)))
    planes = random.uniform(0 if "u" in dtype else -500, 4000, (3, 50, 50)).astype(dtype)
    planes[:, 0, 0] = (np.finfo if "f" in dtype else np.iinfo)(dtype).max
    low, high = ranges.T[..., None, None]
    expected = 255 * ((planes.clip(low, high) - low) / (high - low)) ** gamma
    found = Tone(tuple(map(tuple, ranges.tolist())), gamma).to_bytes(planes)
    assert np.abs(found - expected).max() <= 1


def test_raw_counts_lose_their_colour_cast_only_if_the_model_asks(tmp_path):
    path = write_raster(tmp_path / "a.tif", raw_counts(PICTURE))
    plain, balanced = (np.median(pixels(path, each), (0, 1)) for each in (None, BALANCED))
    assert plain.max() > 1.4 * plain.min()
    assert balanced.max() < 1.15 * balanced.min()
    assert 85 < balanced.mean() < 130


@pytest.mark.parametrize("scale", [16, 256])
def test_a_finished_picture_is_not_balanced(tmp_path, scale):
    noise = np.random.default_rng(0).integers(0, scale, PICTURE.shape, np.uint16)
    path = write_raster(tmp_path / "a.tif", PICTURE * np.uint16(scale) + noise)
    assert np.abs(pixels(path, BALANCED) - PICTURE).max() <= 1


def test_a_range_from_dull_ground_leaves_room_for_roofs(tmp_path):
    forest = write_raster(tmp_path / "forest.tif", raw_counts(PICTURE // 3))
    roofs = write_raster(tmp_path / "roofs.tif", raw_counts(np.full_like(PICTURE, 125)))
    assert 180 < pixels(roofs, with_shared_range([forest], BALANCED)).max() < 255


def test_a_declared_range_is_not_balanced(tmp_path):
    counts = raw_counts(PICTURE)
    path = write_raster(tmp_path / "a.tif", counts)
    found = pixels(path, Declared(value_range="0,2040", balanced=True))
    assert np.abs(found - counts / 8).max() <= 0.5


def test_a_flat_band_spoils_nothing(tmp_path):
    counts = raw_counts(PICTURE)
    counts[..., 2] = 7
    assert pixels(write_raster(tmp_path / "a.tif", counts), BALANCED)[..., 0].std() > 20


@pytest.mark.parametrize(
    ("trained", "values", "expected"),
    [
        ((0, 10_000), raw_counts(PICTURE // 4), (0, 10_000)),
        ((0, 10_000), (PICTURE / 255).astype(np.float32), (0, 1)),
        ((0, 4095), PICTURE.astype(np.uint16), (0, 255)),
        ((150, 1200), PICTURE.astype(np.float32), (0, 255)),
        ((100, 3000), PICTURE * np.uint16(16), (100, 3000)),
        ((0, 4095), PICTURE * np.uint16(8), (0, 2047)),
        ((0, 4095), PICTURE, (0, 255)),
        ((0, 4095), PICTURE * np.uint16(256) + PICTURE[::-1], (0, 65_535)),
        ((0, 65_535), PICTURE * np.uint16(16) + PICTURE[::-1] % 16, (0, 4095)),
    ],
)
def test_a_trained_range_holds_unless_the_units_differ(tmp_path, trained, values, expected):
    path = write_raster(tmp_path / "a.tif", values)
    assert open_imagery(path, Declared(trained_range=trained)).value_range == expected
