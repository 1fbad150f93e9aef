import pytest

import landtrace
from landtrace.errors import InputError
from tests.models import tiny_model
from tests.rasters import town, write_raster

TILES = {"tile_pixel_size_m": 0.6}


@pytest.fixture
def tile(tmp_path):
    return write_raster(tmp_path / "tiles" / "a.tif", town(128)[0], crs=None)


@pytest.mark.parametrize("task", ["buildings", "landcover", "change"])
@pytest.mark.parametrize("batch", [False, True])
def test_plain_tiles_are_sized_like_those_of_training(tmp_path, tile, task, batch):
    model = tiny_model(tmp_path / "model", task, training=TILES)
    images = [tile.parent if batch else tile] * (2 if task == "change" else 1)
    job, name = getattr(landtrace, task), "" if batch else ".tif"
    assumed = job(*images, tmp_path / f"assumed{name}", model=model, threads=1)
    told = job(*images, tmp_path / f"told{name}", model=model, pixel_size=0.6, threads=1)
    assert "taken to be 0.6 m" in assumed.notes[0]
    assert not told.notes
    ours, theirs = (each.output / "a.tif" if batch else each.output for each in (assumed, told))
    assert ours.read_bytes() == theirs.read_bytes()
    assert not landtrace.inspect(images[0], model=model).findings[0].problems


def test_no_size_is_assumed_for_other_models_or_for_placed_images(tmp_path, tile):
    with pytest.raises(InputError, match="--pixel-size"):
        landtrace.buildings(tile, tmp_path / "a.tif", model=tiny_model(tmp_path / "placed"))
    placed = write_raster(tmp_path / "placed.tif", town(128)[0])
    model = tiny_model(tmp_path / "plain", training=TILES)
    assert not landtrace.buildings(placed, tmp_path / "b.tif", model=model, threads=1).notes
