import cv2
import numpy as np
import pytest
import rasterio

import landtrace
from tests.rasters import north_up, texture, town, write_raster
from tests.vectors import write_vector

PICTURE = texture(512)


def notes(path, **options):
    return landtrace.buildings(path, path.with_name("out.tif"), overwrite=True, **options).notes


def test_four_unnamed_bands_get_a_note(tmp_path):
    bands = texture(128, bands=4).astype(np.uint16) * 8
    path = write_raster(tmp_path / "a.tif", bands)
    [note] = notes(path)
    assert "--bands blue,green,red,nir" in note
    assert note in landtrace.inspect(path).findings[0].notes
    assert notes(path, bands="blue,green,red,nir") == []
    assert notes(write_raster(tmp_path / "tagged.tif", bands, photometric="rgb")) == []
    assert notes(write_raster(tmp_path / "three.tif", bands[..., :3])) == []


def test_burnt_out_roofs_get_a_note_whose_advice_maps_them(tmp_path):
    picture, roofs, polygons = town(512)
    picture[roofs > 0] = 245
    picture[cv2.erode(roofs, np.ones((5, 5))) > 0] = 255
    path = write_raster(tmp_path / "a.tif", picture, nodata=255)
    [note] = notes(path)
    assert "--nodata -1" in note
    assert note in landtrace.change(path, path, tmp_path / "change.tif").notes
    layer = write_vector(tmp_path / "old.gpkg", polygons)
    assert note in landtrace.update(layer, path, tmp_path / "new.gpkg").notes
    assert notes(path, nodata=-1) == []
    with rasterio.open(tmp_path / "out.tif") as result:
        assert result.read_masks(1).all()


@pytest.mark.parametrize("options", [{}, {"compress": "jpeg", "photometric": "ycbcr"}])
def test_a_white_collar_and_gaps_are_not_burnt_out(tmp_path, options):
    picture = PICTURE.copy()
    picture[np.tri(512, k=-150, dtype=bool)] = 255
    if not options:  # JPEG makes a gap fade to white, as a roof does.
        picture[60:120, 300:380] = 255
    assert notes(write_raster(tmp_path / "a.tif", picture, nodata=255, **options)) == []


def test_heights_placed_in_feet_get_a_note_unless_their_unit_is_known(tmp_path):
    place = {"crs": 2240, "transform": north_up(1, 2.2e6, 1.4e6)}
    image, metres = write_raster(tmp_path / "a.tif", PICTURE, **place), PICTURE[..., 0] / 99
    dsm, output = write_raster(tmp_path / "dsm.tif", metres, **place), tmp_path / "height.tif"
    [note] = landtrace.height(dsm, output).notes
    assert "--height-unit ft" in note
    assert note in landtrace.buildings(image, tmp_path / "out.gpkg", dsm=dsm).notes
    assert (
        note
        in landtrace.change(image, image, tmp_path / "c.tif", dsm_before=dsm, dsm_after=dsm).notes
    )
    assert landtrace.height(dsm, output, height_unit="m", overwrite=True).notes == []
