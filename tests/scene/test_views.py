import numpy as np
import pytest

from landtrace.scene.coregister import ShiftField
from landtrace.scene.imagery import open_imagery
from landtrace.scene.views import Shifted
from tests.rasters import texture, write_raster


@pytest.mark.parametrize(("step", "filled"), [(4, True), (-4, True), (20, False), (-20, False)])
def test_only_a_large_shift_leaves_a_strip_of_nodata(tmp_path, step, filled):
    picture = texture(128)
    layer = open_imagery(write_raster(tmp_path / "a.tif", picture))
    field = ShiftField(layer.grid, np.array([[64.0, 64.0]]), np.array([[step, 0.0]]), 128, 1)
    shifted = Shifted(layer, field)
    values, valid = shifted.read(layer.grid)
    sources = np.arange(128) + step
    inside = (sources >= 0) & (sources < 128)
    assert (values[:, inside] == picture[:, sources[inside]]).all()
    assert (values[:, ~inside] == picture[:, ~inside] * filled).all()
    assert (valid == (inside | filled)).all()
    assert (shifted.read_valid(layer.grid) == valid).all()
