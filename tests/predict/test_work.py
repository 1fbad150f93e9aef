import threading
from itertools import count

import cv2
import pytest
from rasterio.env import get_gdal_config

from landtrace.predict.work import Work
from landtrace.scene.handles import with_dataset
from tests.rasters import texture, write_raster


def test_map_keeps_order_and_takes_only_a_few_items_ahead(tmp_path):
    items = count()
    with Work(tmp_path, threads=2) as work:
        squares = work.map(lambda n: n * n, items)
        assert [next(squares) for _ in range(20)] == [n * n for n in range(20)]
    assert next(items) <= 25


def test_a_map_inside_a_map_stays_on_its_thread(tmp_path):
    def inner_threads(_):
        return set(work.map(lambda _: threading.get_ident(), range(9))) == {threading.get_ident()}

    with Work(tmp_path, threads=2) as work:
        assert all(work.map(inner_threads, range(6)))


def test_an_error_reaches_the_caller_and_ends_the_threads(tmp_path):
    before = set(threading.enumerate())
    with pytest.raises(ZeroDivisionError), Work(tmp_path, threads=2) as work:
        list(work.map(lambda n: 1 / (n - 3), count()))
    assert set(threading.enumerate()) <= before


def test_memory_limits_the_threads(tmp_path):
    assert Work(tmp_path, threads=64, memory_mb=400).workers == 1
    assert 2 < Work(tmp_path, threads=64).workers < 16
    assert Work(tmp_path, threads=64, memory_mb=32_000).workers == 64


@pytest.mark.parametrize(("threads", "for_gdal"), [(2, 1), (4, None)])
def test_gdal_takes_no_cores_that_the_user_kept_back(tmp_path, monkeypatch, threads, for_gdal):
    def setting(path):
        return with_dataset(str(path), lambda _: get_gdal_config("GDAL_NUM_THREADS"))

    monkeypatch.delenv("GDAL_NUM_THREADS", raising=False)
    monkeypatch.setattr(cv2, "getNumberOfCPUs", lambda: 4)
    path = write_raster(tmp_path / "a.tif", texture(8))
    with Work(tmp_path, threads) as work:
        assert [setting(path), *work.map(setting, [path])] == [for_gdal] * 2
    assert setting(path) is None
