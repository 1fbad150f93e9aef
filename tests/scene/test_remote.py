import logging
import traceback
from pathlib import Path

import numpy as np
import pytest
import rasterio.shutil
from rasterio.windows import Window

from landtrace.errors import InputError
from landtrace.scene import handles
from landtrace.scene.source import display_name, open_raster, release_files
from tests.range_server import serve
from tests.rasters import texture, write_raster

VALUES = texture(1536, bands=1)
VALID = texture(1536, bands=1, seed=1)[..., 0] > 40
SECRET = "s3cr3t"


@pytest.fixture(autouse=True)
def direct_and_quick(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(handles, "RETRY_PAUSES", (0,) * 40)
    release_files()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    write_raster(folder / "cog.tif", VALUES, driver="COG", compress="zstd", level=1, mask=VALID)
    write_raster(folder / "tiled.tif", VALUES, tiled=True, mask=VALID)
    return folder


def signed(address, name, query=f"key={SECRET}&signature=a/{SECRET}"):
    return f"{address.replace('//', f'//user:{SECRET}@')}/{name}?{query}"


def test_a_window_fetches_only_its_part(folder):
    with serve(folder) as address:
        (folder / "sent.log").write_text("")
        layer = open_raster(Path(f"{address}/cog.tif"))
        patch = layer.read(layer.grid.window(Window(600, 600, 100, 100)))
    assert np.array_equal(patch.valid, VALID[600:700, 600:700])
    sent = sum(map(int, (folder / "sent.log").read_text().split()))
    assert 0 < sent < (folder / "cog.tif").stat().st_size / 4


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", ["cog.tif", "tiled.tif"])
def test_dropped_connections_change_no_pixel_and_leak_no_secret(folder, name, seed, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    with serve(folder, failures=0.25, seed=seed) as address:
        layer = open_raster(signed(address, name))
        values, valid = layer.read(layer.grid)
    assert layer.grid.georeferenced
    assert np.array_equal(valid, VALID)
    assert np.array_equal(values[valid], VALUES[valid])
    shown = [caplog.text, *capfd.readouterr(), layer.name, *layer.paths, repr(layer.sheets)]
    assert SECRET not in "".join(shown)


@pytest.mark.parametrize(
    ("name", "query", "failures", "cause"),
    [("gone.tif", "", 0, "404"), ("cog.tif", "expired", 0, "403"), ("tiled.tif", "", 1, "cannot")],
)
def test_a_failure_names_the_address_but_no_secret(folder, name, query, failures, cause, caplog):
    caplog.set_level(logging.DEBUG)
    with serve(folder, failures) as address, pytest.raises(InputError, match=cause) as refusal:
        layer = open_raster(signed(address, name, f"{query}&signature={SECRET}"))
        layer.read(layer.grid)
    assert f"{address}/{name} cannot be read" in str(refusal.value)
    assert SECRET not in "".join([*traceback.format_exception(refusal.value), caplog.text])


@pytest.mark.parametrize(
    ("name", "options"), [("a.tif", {"driver": "COG", "compress": "jpeg"}), ("a.jpg", {})]
)
def test_remote_jpeg_gives_the_pixels_of_the_local_file(tmp_path, name, options, caplog):
    caplog.set_level(logging.DEBUG)
    local = open_raster(write_raster(tmp_path / name, texture(700, 1100), **options))
    with serve(tmp_path, failures=0.25) as address:
        remote = open_raster(signed(address, name))
        assert np.array_equal(remote.read(remote.grid).values, local.read(local.grid).values)
    assert SECRET not in caplog.text


@pytest.mark.parametrize("seed", range(3))
def test_a_local_vrt_of_a_remote_file_is_tried_again_too(folder, tmp_path, seed):
    # While any other VRT is open, GDAL reports a failed source once and then gives zeros.
    rasterio.shutil.copy(folder / "cog.tif", tmp_path / "other.vrt", driver="VRT")
    other = open_raster(tmp_path / "other.vrt")
    other.read(other.grid)
    with serve(folder, failures=0.4, seed=seed) as address:
        (tmp_path / "a.vrt").write_text(
            '<VRTDataset rasterXSize="1536" rasterYSize="1536"><VRTRasterBand dataType="Byte">'
            "<SimpleSource>"
            '<SourceProperties RasterXSize="1536" RasterYSize="1536" DataType="Byte"/>'
            f"<SourceFilename>/vsicurl/{address}/cog.tif?key={SECRET}</SourceFilename>"
            "</SimpleSource></VRTRasterBand></VRTDataset>"
        )
        layer = open_raster(tmp_path / "a.vrt")
        assert np.array_equal(layer.read(layer.grid).values, VALUES)
    assert SECRET not in "".join(layer.paths)


def test_the_fingerprint_follows_the_file_and_not_the_signature(tmp_path):
    write_raster(tmp_path / "a.tif", texture(64))
    with serve(tmp_path) as address:
        first = open_raster(signed(address, "a.tif")).fingerprint
        assert open_raster(signed(address, "a.tif", "signature=new")).fingerprint == first
        write_raster(tmp_path / "a.tif", texture(64, seed=1))
        changed = open_raster(signed(address, "a.tif"))
        assert changed.fingerprint != first
        assert np.array_equal(changed.read(changed.grid).values, texture(64, seed=1))


def test_the_fingerprint_of_a_local_vrt_follows_its_remote_source(tmp_path):
    write_raster(tmp_path / "a.tif", texture(64))
    with serve(tmp_path) as address:
        rasterio.shutil.copy(f"{address}/a.tif", tmp_path / "a.vrt", driver="VRT")
        first = open_raster(tmp_path / "a.vrt").fingerprint
        assert open_raster(tmp_path / "a.vrt").fingerprint == first
        write_raster(tmp_path / "a.tif", texture(64, seed=1))
        assert open_raster(tmp_path / "a.vrt").fingerprint != first


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("https://me:p@ss@host.example/a.tif?sig=1#x", "https://host.example/a.tif"),
        ("https:/me:pass@host.example/a.tif?sig=1", "https://host.example/a.tif"),
        ("/vsicurl/https://host.example/a.tif?t=1", "/vsicurl/https://host.example/a.tif"),
        ("/vsicurl?cookie=1&url=https%3A%2F%2Fhost.example%2Fa%3Ft%3D1", "https://host.example/a"),
        ("maps/what?@.tif", "maps/what?@.tif"),
    ],
)
def test_display_names(path, name):
    assert display_name(path) == name
